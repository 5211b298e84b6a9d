#pragma once

#include <span>

#include "base/status.h"
#include "cache/index/node.h"

namespace warmset::volume {

// The kernel's cache of a volume, across all of the volume's mounts. Safe to call from many
// threads.
class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual bool HasMounts() const = 0;

  // Whether the kernel still has the inode, in which case the file may be open or mapped.
  virtual bool HasInode(index::Inode file) const = 0;

  // Returns once the kernel has dropped the names or attributes. May block until the volume has
  // replied to pending lookups.
  virtual absl::Status Invalidate(std::span<const index::StaleName> names) = 0;

  // Returns once the kernel has sent the volume what was written to these files through mappings,
  // and has dropped their pages.
  virtual absl::Status DropPages(std::span<const index::Inode> /*files*/) {
    return absl::OkStatus();
  }
};

}  // namespace warmset::volume
