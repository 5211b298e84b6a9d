#pragma once

#include <memory>
#include <set>
#include <string>

#include "cache/volume/kernel.h"

namespace warmset::manager {

// The node's mounts, as far as the manager needs to know them. Safe to call from many threads. It
// is called with the volume table's lock held, so it must not call the manager.
class Mounts {
 public:
  virtual ~Mounts() = default;

  // The ids of the volumes that have a mount now.
  virtual std::set<std::string> MountedVolumes() = 0;

  // One volume's mounts, present and future. The result must not outlive this object.
  virtual std::unique_ptr<volume::Kernel> KernelOf(const std::string& volume_id) = 0;
};

}  // namespace warmset::manager
