#include "cache/manager/commands.h"

#include <utility>

#include "cache/fetch/throttle.h"
#include "cache/write/writer.h"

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

absl::StatusOr<std::string> SyncVolume(VolumeTable& volumes, const Reporter& reporter,
                                       const node::ControlRequest::Sync& request,
                                       const std::stop_token& stop) {
  const std::string& id = request.volume_id();
  const auto find_writer = [&]() -> std::shared_ptr<writing::Writer> {
    const absl::StatusOr<VolumeEntry> entry = volumes.Find(id);
    return entry.ok() ? entry->writer : nullptr;
  };
  // Count first: Find may wait for the desired state, and a volume that opens meanwhile is found.
  const std::uint64_t unsent = reporter.UnsentOnDisk(id).files;
  if (!volumes.Entries().contains(id) && unsent == 0) return "";
  if (const std::shared_ptr<writing::Writer> writer = find_writer())
    return writer->SyncAll({request.skip_open_files(), absl::Seconds(request.retry_seconds())},
                           stop);
  if (unsent == 0) return "";
  return Error(Code::kUnavailable, Reason::kUnsentFiles,
               "{} files have not reached the origin, and the volume is not open on this node",
               unsent);
}

absl::Status PrewarmVolume(VolumeTable& volumes, const std::string& id, const Globs& selection,
                           const volume::OnProgress& on_progress, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const VolumeEntry entry, FindWithoutWorkers(volumes, id));
  fetch::Throttle throttle(Clock::Real());
  throttle.SetRate(entry.prewarm_bytes_per_second);
  return entry.volume->Prewarm(selection, throttle, on_progress, stop);
}

}  // namespace warmset::manager
