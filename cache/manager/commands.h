#pragma once

// What a client can ask of one volume. See node::ControlRequest for what each promises. They can
// fail as VolumeTable::Find does, and are safe to call from many threads.

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include "base/config/glob.h"
#include "cache/manager/reporter.h"
#include "cache/manager/volume_table.h"
#include "cache/volume/prewarm.h"

namespace warmset::manager {

struct Prepared {
  std::string warning;  // See volume::Admission::Admit.
  bool writable = false;
  std::uint64_t scratch_bytes = 0;
};

absl::StatusOr<Prepared> PrepareVolume(VolumeTable& volumes, const std::string& id,
                                       std::uint64_t revision, const std::stop_token& stop);

absl::Status RefreshVolume(VolumeTable& volumes, const std::string& id,
                           const std::stop_token& stop);

// Returns a description of the files that it set aside, if any. A volume that is not open needs no
// syncing unless it has unsent files.
absl::StatusOr<std::string> SyncVolume(VolumeTable& volumes, const Reporter& reporter,
                                       const node::ControlRequest::Sync& request,
                                       const std::stop_token& stop);

struct PrewarmRequest {
  Globs globs;
  std::optional<volume::PathList> list;
  bool pin = false;
};

// It keeps to the volume's `prewarm-bandwidth`. It loads all that it can before it fails for a name
// that matches nothing. Returns a description of the origin's keys that the volume does not show.
absl::StatusOr<std::string> PrewarmVolume(VolumeTable& volumes, const std::string& id,
                                          PrewarmRequest request,
                                          const volume::OnProgress& on_progress,
                                          const std::stop_token& stop);

// Returns a warning if the volume's options will fetch files again.
absl::StatusOr<std::string> EvictFromVolume(VolumeTable& volumes, const std::string& id,
                                            const Globs& globs, const std::stop_token& stop);

}  // namespace warmset::manager
