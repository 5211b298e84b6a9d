#include "cache/manager/commands.h"

#include <utility>

#include "cache/fetch/throttle.h"

namespace warmset::manager {
namespace {

// For a command that may run for hours. It holds the volume open, but not its workers or writer.
absl::StatusOr<VolumeEntry> FindWithoutWorkers(VolumeTable& volumes, const std::string& id) {
  ASSIGN_OR_RETURN(VolumeEntry entry, volumes.Find(id));
  entry.workers.reset();
  entry.writer.reset();
  return entry;
}

}  // namespace

absl::StatusOr<Prepared> PrepareVolume(VolumeTable& volumes, const std::string& id,
                                       std::uint64_t revision, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const VolumeEntry entry, volumes.Find(id, revision));
  RETURN_IF_ERROR(entry.error);
  ASSIGN_OR_RETURN(std::string warning, entry.volume->Admit(entry.admission, stop));
  return Prepared{.warning = std::move(warning), .writable = entry.writable};
}

absl::Status RefreshVolume(VolumeTable& volumes, const std::string& id,
                           const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const VolumeEntry entry, FindWithoutWorkers(volumes, id));
  return entry.volume->Refresh(stop);
}

absl::Status PrewarmVolume(VolumeTable& volumes, const std::string& id, const Globs& selection,
                           const volume::OnProgress& on_progress, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const VolumeEntry entry, FindWithoutWorkers(volumes, id));
  fetch::Throttle throttle(Clock::Real());
  throttle.SetRate(entry.prewarm_bytes_per_second);
  return entry.volume->Prewarm(selection, throttle, on_progress, stop);
}

}  // namespace warmset::manager
