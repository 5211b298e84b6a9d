#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "base/threads.h"
#include "cache/manager/scratch_layers.h"
#include "cache/manager/volume_table.h"
#include "fuse/server/session.h"
#include "fuse/sidecar/fuse_mounts.h"

namespace warmset::sidecar {

// Keeps one session for each live connection. Safe to call from many threads.
class Sessions {
 public:
  Sessions(FuseMounts& mounts, manager::VolumeTable& volumes, manager::ScratchLayers& layers,
           fuse::Replay replay)
      : mounts_(mounts), volumes_(volumes), layers_(layers), replay_(replay) {}

  // Starts the missing sessions, and drops those whose connections have ended. A session that fails
  // to start is retried in the next call.
  void Reconcile();

 private:
  absl::StatusOr<std::unique_ptr<fuse::Session>> Start(
      const std::shared_ptr<const fuse::Connection>& connection);

  FuseMounts& mounts_;
  manager::VolumeTable& volumes_;
  manager::ScratchLayers& layers_;
  const fuse::Replay replay_;
  Mutex mutex_;  // Taken before the volume table's.
  std::map<std::string, std::shared_ptr<fuse::Session>> sessions_ ABSL_GUARDED_BY(mutex_);
  ThreadGroup closing_;
};

}  // namespace warmset::sidecar
