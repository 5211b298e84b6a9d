#pragma once

#include <span>

#include "base/status.h"
#include "cache/index/node.h"

namespace warmset::volume {

// Whoever caches a volume's answers: the kernel, through each of the volume's mounts. Safe to call
// from many threads.
class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual bool HasMounts() const = 0;

  // Whether a file may still be open or mapped.
  virtual bool HasInode(index::Inode file) const = 0;

  // Returns once the names, or attributes, are dropped, which may wait for the volume to answer
  // lookups.
  virtual absl::Status Invalidate(std::span<const index::StaleName> names) = 0;
};

}  // namespace warmset::volume
