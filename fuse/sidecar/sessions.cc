#include "fuse/sidecar/sessions.h"

#include <utility>

#include "base/log.h"
#include "fuse/mount/notify.h"

namespace warmset::sidecar {

void Sessions::Reconcile() {
  const MutexLock lock(mutex_);
  std::map<std::string, std::shared_ptr<fuse::Session>> live;
  for (const auto& connection : mounts_.Live()) {
    std::shared_ptr<fuse::Session>& session = live[connection->id];
    session = std::move(sessions_[connection->id]);
    if (session) continue;
    auto started = Start(connection);
    if (started.ok()) {
      session = *std::move(started);
    } else {
      LogWarning("cannot serve volume {}, so its readers are blocked: {}", connection->volume_id,
                 Message(started.status()));
    }
  }
  // Destroy ended sessions in the background, because one may have a worker stuck on a disk.
  for (auto& [id, ended] : sessions_) {
    if (ended) closing_.Spawn([session = std::move(ended)](const std::stop_token&) {});
  }
  sessions_ = std::move(live);
}

absl::StatusOr<std::unique_ptr<fuse::Session>> Sessions::Start(
    const std::shared_ptr<const fuse::Connection>& connection) {
  ASSIGN_OR_RETURN(const manager::VolumeEntry entry, volumes_.Find(connection->volume_id));
  const std::shared_ptr<volume::Volume> volume = entry.volume->ForMount();
  return fuse::Session::Start(
      connection, volume, replay_, entry.writer, [&](std::uint64_t limit_bytes) {
        return layers_.Open(connection->id, limit_bytes, *volume, [connection](index::Inode inode) {
          return fuse::KernelKnows(*connection, inode);
        });
      });
}

}  // namespace warmset::sidecar
