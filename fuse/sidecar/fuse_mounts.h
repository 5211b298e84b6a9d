#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "base/net/channel.h"
#include "cache/manager/mounts.h"
#include "fuse/mount/connection.h"

namespace warmset::sidecar {

// The FUSE connections that the server has been given. Safe to call from many threads.
class FuseMounts : public manager::Mounts {
 public:
  using Connections = std::vector<std::shared_ptr<const fuse::Connection>>;

  // The supervisor, at the other end of `invalidations`, sends invalidations to the kernel for us.
  explicit FuseMounts(Channel invalidations) : invalidations_(std::move(invalidations)) {}

  void Add(const Connections& connections);

  // Drops the connections that have ended, and returns the rest.
  Connections Live();
  std::set<std::string> LiveIds();

  std::set<std::string> MountedVolumes() override;
  std::unique_ptr<volume::Kernel> KernelOf(const std::string& volume_id) override;

 private:
  class VolumeKernel;

  Mutex mutex_;
  Connections connections_ ABSL_GUARDED_BY(mutex_);

  Mutex invalidations_mutex_;
  Channel invalidations_ ABSL_GUARDED_BY(invalidations_mutex_);
};

}  // namespace warmset::sidecar
