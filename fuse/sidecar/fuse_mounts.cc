#include "fuse/sidecar/fuse_mounts.h"

#include <algorithm>
#include <array>

#include "fuse/mount/notify.h"
#include "fuse/server/invalidations.h"
#include "proto/handover.pb.h"

namespace warmset::sidecar {

class FuseMounts::VolumeKernel : public volume::Kernel {
 public:
  VolumeKernel(FuseMounts& mounts, std::string volume_id)
      : mounts_(mounts), volume_id_(std::move(volume_id)) {}

  bool HasMounts() const override {
    return std::ranges::any_of(VolumeConnections(), [](auto& own) { return own->Alive(); });
  }

  bool HasInode(index::Inode file) const override {
    return std::ranges::any_of(VolumeConnections(),
                               [&](auto& own) { return fuse::KernelKnows(*own, file); });
  }

  absl::Status Invalidate(std::span<const index::StaleName> names) override {
    return Send(fuse::InvalidationsOf(names));
  }

  absl::Status DropPages(std::span<const index::Inode> files) override {
    handover::Invalidations request;
    request.mutable_files()->Add(files.begin(), files.end());
    return Send(std::move(request));
  }

 private:
  // An invalidation waits for lookups, and so for the volume's origin. Each has its own socket for
  // the reply, so that it holds up no other.
  absl::Status Send(handover::Invalidations request) {
    request.set_volume_id(volume_id_);
    ASSIGN_OR_RETURN(auto sockets, SocketPair());
    {
      const Fd theirs = std::move(sockets.second);
      const MutexLock lock(mounts_.invalidations_mutex_);
      RETURN_IF_ERROR(mounts_.invalidations_.Send(request, std::array{theirs.get()}));
    }
    ASSIGN_OR_RETURN(const auto reply,
                     Channel(std::move(sockets.first)).Receive<handover::Invalidations>());
    return reply.error().empty() ? absl::OkStatus() : absl::InternalError(reply.error());
  }

  Connections VolumeConnections() const {
    const MutexLock lock(mounts_.mutex_);
    Connections own = mounts_.connections_;
    std::erase_if(own, [&](auto& connection) { return connection->volume_id != volume_id_; });
    return own;
  }

  FuseMounts& mounts_;
  const std::string volume_id_;
};

void FuseMounts::Add(const Connections& connections) {
  const MutexLock lock(mutex_);
  connections_.insert(connections_.end(), connections.begin(), connections.end());
}

FuseMounts::Connections FuseMounts::Live() {
  const MutexLock lock(mutex_);
  std::erase_if(connections_, [](auto& connection) { return !connection->Alive(); });
  return connections_;
}

std::set<std::string> FuseMounts::LiveIds() {
  std::set<std::string> ids;
  for (const auto& connection : Live()) ids.insert(connection->id);
  return ids;
}

std::set<std::string> FuseMounts::MountedVolumes() {
  std::set<std::string> ids;
  for (const auto& connection : Live()) ids.insert(connection->volume_id);
  return ids;
}

std::unique_ptr<volume::Kernel> FuseMounts::KernelOf(const std::string& volume_id) {
  return std::make_unique<VolumeKernel>(*this, volume_id);
}

}  // namespace warmset::sidecar
