#include "csi/node/watchdog.h"

#include <algorithm>

#include "base/log.h"
#include "fuse/mount/control.h"
#include "fuse/mount/mount_table.h"

namespace warmset::csi {
namespace {

constexpr absl::Duration kReportInterval = absl::Seconds(5);
// A first mount waits for the first report.
constexpr absl::Duration kRetryInterval = absl::Milliseconds(500);

}  // namespace

Watchdog::Watchdog(fuse::Holder& holder, Agenda& agenda, Clock& clock, std::string control_address,
                   absl::Duration abort_after)
    : holder_(holder),
      agenda_(agenda),
      clock_(clock),
      control_address_(std::move(control_address)),
      abort_after_(abort_after),
      last_well_(clock.Now()) {}

void Watchdog::Run(const std::stop_token& stop) {
  while (clock_.SleepFor(Check(stop) ? kReportInterval : kRetryInterval, stop)) {
  }
}

bool Watchdog::Check(const std::stop_token& stop) {
  agenda_.Tidy();
  const fuse::Holder::View view = holder_.Look();
  if (view.served || view.connections.empty()) {
    last_well_ = clock_.Now();
  } else if (clock_.Now() - last_well_ >= abort_after_) {
    if (const absl::Status status = AbortMounts(view); !status.ok()) {
      LogWarning("{}", Message(status));
    }
  }
  if (!view.served) return false;

  node::ControlRequest request;
  request.mutable_report();
  const absl::StatusOr<node::ControlReply> reply = fuse::CallServer(
      {.address = control_address_, .limit = 2 * kReportInterval, .stop = stop}, request);
  if (reply.ok()) agenda_.SetReport(reply->report());
  return reply.ok();
}

absl::Status Watchdog::AbortMounts(const fuse::Holder::View& view) {
  ASSIGN_OR_RETURN(const std::vector<fuse::MountEntry> mounts, fuse::ListMounts());
  const std::string message = fmt::format(
      "no cache sidecar has served the mount for {}, so its reads now fail; once the sidecar "
      "runs, delete the pods that use it",
      absl::FormatDuration(abort_after_));
  absl::Status status;
  for (const auto& connection : view.connections) {
    const auto mount =
        std::ranges::find(mounts, connection->mount_device, &fuse::MountEntry::device);
    if (mount == mounts.end()) continue;
    LogWarning("aborting {}: {}", connection->volume_id, message);
    agenda_.Tell(connection->volume_id, cluster::v1::Notice::MOUNT_ABORTED, message);
    status.Update(fuse::Abort(mount->path));
  }
  return status;
}

void WaitUntilDispensable(fuse::Holder& holder, Clock& clock, absl::Duration grace) {
  holder.AnnounceLeaving();
  const absl::Time deadline = clock.Now() + grace;
  for (;; clock.SleepFor(absl::Milliseconds(50), {})) {
    const fuse::Holder::View view = holder.Look();
    if (view.covered || view.connections.empty()) return;
    if (clock.Now() >= deadline) {
      LogWarning("no cache sidecar has come to take {} mounts", view.connections.size());
      return;
    }
  }
}

}  // namespace warmset::csi
