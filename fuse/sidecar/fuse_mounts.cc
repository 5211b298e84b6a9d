#include "fuse/sidecar/fuse_mounts.h"

#include <algorithm>

#include "fuse/mount/notify.h"
#include "fuse/server/invalidations.h"
#include "proto/handover.pb.h"

namespace warmset::sidecar {

class Mounts::VolumeKernel : public volume::Kernel {
 public:
  VolumeKernel(Mounts& mounts, std::string volume_id)
      : mounts_(mounts), volume_id_(std::move(volume_id)) {}

  bool HasMounts() const override { return !Own().empty(); }

  bool Knows(index::Inode file) const override {
    return std::ranges::any_of(Own(), [&](auto& own) { return fuse::KernelKnows(*own, file); });
  }

  absl::Status Invalidate(std::span<const index::StaleName> names) override {
    handover::Invalidations request = fuse::InvalidationsOf(names);
    request.set_volume_id(volume_id_);
    const MutexLock lock(mounts_.invalidations_mutex_);
    RETURN_IF_ERROR(mounts_.invalidations_.Send(request));
    ASSIGN_OR_RETURN(const auto reply, mounts_.invalidations_.Receive<handover::Invalidations>());
    return reply.error().empty() ? absl::OkStatus() : absl::InternalError(reply.error());
  }

 private:
  Connections Own() const {
    const MutexLock lock(mounts_.mutex_);
    Connections own = mounts_.connections_;
    std::erase_if(own, [&](auto& connection) { return connection->volume_id != volume_id_; });
    return own;
  }

  Mounts& mounts_;
  const std::string volume_id_;
};

void Mounts::Add(const Connections& connections) {
  const MutexLock lock(mutex_);
  connections_.insert(connections_.end(), connections.begin(), connections.end());
}

Mounts::Connections Mounts::Live() {
  const MutexLock lock(mutex_);
  std::erase_if(connections_, [](auto& connection) { return !connection->Alive(); });
  return connections_;
}

std::unique_ptr<volume::Kernel> Mounts::KernelOf(const std::string& volume_id) {
  return std::make_unique<VolumeKernel>(*this, volume_id);
}

}  // namespace warmset::sidecar
