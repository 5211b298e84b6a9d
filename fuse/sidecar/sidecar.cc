#include "fuse/sidecar/sidecar.h"

#include <filesystem>
#include <optional>

#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "fuse/mount/holder.h"
#include "fuse/sidecar/supervisor.h"

namespace warmset::sidecar {
namespace {

// How often a standby tries to take the serving lock. It adds to the pause during an upgrade.
constexpr absl::Duration kStandbyPollInterval = absl::Milliseconds(10);

std::string ReadyFilePath() { return std::filesystem::temp_directory_path() / "warmset-ready"; }

// After the grace period, it is enough that any other holder has the mounts. If none does, the
// sidecar stays until it is killed.
bool MayLeave(const fuse::Holder::View& view, bool serving, bool grace_is_over) {
  if (view.connections.empty() || view.held_by_sidecar) return true;
  return view.held_by_peer && (grace_is_over || (!serving && view.served));
}

}  // namespace

absl::Status RunSidecar(const SidecarOptions& options, const std::stop_token& stop) {
  RETURN_IF_ERROR(RemoveTree(ReadyFilePath()));
  ASSIGN_OR_RETURN(const auto holder,
                   fuse::Holder::Join(options.run_directory, fuse::Holder::Role::kSidecar));
  RETURN_IF_ERROR(OpenFile(ReadyFilePath(), O_WRONLY | O_CREAT).status());
  LogInfo("holding {} mounts", holder->GetView().connections.size());

  Clock& clock = Clock::Real();
  std::optional<Supervisor> supervisor;
  std::optional<absl::Time> leave_by;
  while (true) {
    if (stop.stop_requested() && !leave_by) {
      holder->AnnounceLeaving();
      leave_by = clock.Now() + options.grace;
    }
    if (leave_by && MayLeave(holder->GetView(), supervisor.has_value(), clock.Now() > *leave_by))
      break;

    if (!supervisor) {
      absl::StatusOr<Fd> lock = TryLockFile(options.run_directory + "/serving.lock");
      if (!absl::IsUnavailable(lock.status())) RETURN_IF_ERROR(lock.status());
      if (lock.ok()) {
        ASSIGN_OR_RETURN(Fd control, Listen(fuse::ControlAddress(options.run_directory)));
        supervisor.emplace(*holder, options.setup, *std::move(lock), std::move(control));
        LogInfo("serving");
      }
    }
    if (supervisor && !leave_by) {
      clock.SleepFor(absl::InfiniteDuration(), stop);
    } else {
      clock.SleepFor(kStandbyPollInterval, {});
    }
  }
  LogInfo("leaving {} mounts to the other holders", holder->GetView().connections.size());
  return absl::OkStatus();
}

absl::Status CheckReady() {
  return Annotate(OpenFile(ReadyFilePath(), O_RDONLY).status(), "the sidecar is not ready");
}

}  // namespace warmset::sidecar
