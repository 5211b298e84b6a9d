#include "csi/node/watchdog.h"

#include <algorithm>

#include "base/log.h"
#include "fuse/mount/control.h"
#include "fuse/mount/mount_table.h"

namespace warmset::csi {
namespace {

constexpr absl::Duration kReportInterval = absl::Milliseconds(500);
constexpr absl::Duration kReportTimeout = absl::Seconds(10);

// Longer than a restart of the server, or a handover between sidecars.
constexpr absl::Duration kReportStaleAfter = absl::Seconds(5);

bool IsOpen(const node::NodeReport& report, const std::string& volume_id) {
  return std::ranges::any_of(report.volumes(), [&](const node::VolumeReport& volume) {
    return volume.id() == volume_id && volume.open();
  });
}

}  // namespace

Watchdog::Watchdog(fuse::Holder& holder, DesiredStateSync& state_sync, Clock& clock,
                   std::string control_address, absl::Duration abort_after)
    : holder_(holder),
      state_sync_(state_sync),
      clock_(clock),
      control_address_(std::move(control_address)),
      abort_after_(abort_after) {}

void Watchdog::Run(const std::stop_token& stop) {
  do {
    Check(stop);
  } while (clock_.SleepFor(kReportInterval, stop));
}

bool Watchdog::Check(const std::stop_token& stop) {
  state_sync_.UpdateWanted();
  const fuse::Holder::View view = holder_.GetView();
  node::ControlRequest request;
  request.mutable_report();
  absl::StatusOr<node::ControlReply> reply = absl::UnavailableError("no sidecar serves");
  if (view.served) {
    reply = fuse::CallServer({.address = control_address_, .timeout = kReportTimeout, .stop = stop},
                             request);
  }
  const absl::Time now = clock_.Now();
  if (reply.ok()) {
    state_sync_.SetReport(reply->report());
    last_report_ = now;
  } else if (now - last_report_ >= kReportStaleAfter) {
    state_sync_.MarkReportStale();
  }

  // A mount is healthy only if the server reports its volume as open. A running server may be
  // frozen, or unable to open one of the volumes.
  std::map<std::string, absl::Time> last_healthy;
  for (const auto& connection : view.connections) {
    const bool healthy = reply.ok() && IsOpen(reply->report(), connection->volume_id);
    const auto known = last_healthy_.find(connection->id);
    last_healthy[connection->id] = healthy || known == last_healthy_.end() ? now : known->second;
    if (now - last_healthy[connection->id] < abort_after_) continue;
    if (const absl::Status status = Abort(*connection); !status.ok()) {
      LogWarning("{}", Message(status));
    }
  }
  last_healthy_ = std::move(last_healthy);
  return reply.ok();
}

absl::Status Watchdog::Abort(const fuse::Connection& connection) {
  ASSIGN_OR_RETURN(const std::vector<fuse::MountEntry> mounts, fuse::ListMounts());
  const auto mount = std::ranges::find(mounts, connection.mount_device, &fuse::MountEntry::device);
  if (mount == mounts.end()) return absl::OkStatus();
  const std::string message = fmt::format(
      "no cache sidecar has served the mount for {}, so its reads now fail; once the sidecar "
      "runs, delete the pods that use it",
      absl::FormatDuration(abort_after_));
  LogWarning("aborting {}: {}", connection.volume_id, message);
  state_sync_.AddNotice(connection.volume_id, cluster::v1::Notice::MOUNT_ABORTED, message,
                        Reason::kNoSidecar);
  return fuse::Abort(mount->path);
}

void WaitUntilSafeToExit(fuse::Holder& holder, Clock& clock, absl::Duration grace) {
  holder.AnnounceLeaving();
  const absl::Time deadline = clock.Now() + grace;
  for (;; clock.SleepFor(absl::Milliseconds(50), {})) {
    const fuse::Holder::View view = holder.GetView();
    if (view.held_by_sidecar || view.connections.empty()) return;
    if (clock.Now() >= deadline) {
      LogWarning("no cache sidecar took over {} mounts within the grace period",
                 view.connections.size());
      return;
    }
  }
}

}  // namespace warmset::csi
