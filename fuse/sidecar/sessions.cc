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
  const auto make_layer = [&](fuse::Journal& journal) {
    return layers_.Make(
        connection->id, *volume,
        {.limit_bytes = journal.scratch_bytes(),
         .kernel_knows =
             [connection](index::Inode inode) { return fuse::KernelKnows(*connection, inode); },
         .changed_before = journal.scratch_changed(),
         .note_changed = [&journal] { journal.NoteScratchChanged(); }});
  };
  return fuse::Session::Start(connection, volume, replay_, entry.writer, make_layer);
}

}  // namespace warmset::sidecar
