#include "cache/manager/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "cache/fetch/throttle.h"
#include "cache/manager/index_version.h"
#include "cache/manager/pinned_list.h"
#include "cache/manager/spec.h"
#include "cache/manager/store_owners.h"
#include "cache/write/writer.h"

namespace warmset::manager {
namespace {

// A prewarm starts again if the listing has changed meanwhile, but a volume that is being written
// always changes.
constexpr int kMaxPrewarmRounds = 3;

// For a command that may run for hours. It holds the volume open, but not its workers or writer.
absl::StatusOr<VolumeEntry> FindWithoutWorkers(VolumeTable& volumes, const std::string& id) {
  ASSIGN_OR_RETURN(VolumeEntry entry, volumes.Find(id));
  entry.workers.reset();
  entry.writer.reset();
  return entry;
}

// Erases the volume's data that neither `kept` nor the mount's own prewarm selects, unless those
// two cannot fit together.
absl::Status MakeRoomFor(volume::FileSet kept, VolumeTable& volumes, const VolumeEntry& entry,
                         const std::stop_token& stop) {
  OpenVolume& open = *entry.volume;
  const volume::Inventory prewarmed = volumes.Live().in_use[entry.spec.id()].prewarmed_files;
  if (!prewarmed) return absl::UnavailableError("the mount's prewarm has not read its list yet");
  RETURN_IF_ERROR(prewarmed(
      [&](const fetch::SourceObject& file) { return kept.AddFile(file.object.key).status(); }));
  const volume::Inventory files = kept.Files();
  std::uint64_t bytes = 0;
  RETURN_IF_ERROR(files([&](const fetch::SourceObject& file) {
    bytes += file.object.size;
    return bytes <= open.MaxCachedBytes() ? absl::OkStatus()
                                          : absl::ResourceExhaustedError("they cannot fit");
  }));
  return open.Evict(open.Files(), std::array{files}, stop);
}

}  // namespace

absl::StatusOr<Prepared> PrepareVolume(VolumeTable& volumes, const std::string& id,
                                       std::uint64_t revision, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const VolumeEntry entry, volumes.Find(id, revision));
  RETURN_IF_ERROR(entry.error);
  ASSIGN_OR_RETURN(std::string warning, entry.volume->Admit(entry.admission, stop));
  return Prepared{.warning = std::move(warning),
                  .writable = entry.writable,
                  .scratch_bytes = entry.scratch_bytes};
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

absl::StatusOr<std::string> PrewarmVolume(VolumeTable& volumes, const std::string& id,
                                          PrewarmRequest request,
                                          const volume::OnProgress& on_progress,
                                          const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const VolumeEntry entry, FindWithoutWorkers(volumes, id));
  OpenVolume& open = *entry.volume;
  if (request.list) std::ranges::copy(open.Roots(), std::back_inserter(request.list->roots));
  fetch::Throttle throttle(Clock::Real());
  throttle.SetRate(entry.prewarm_bytes_per_second);
  bool made_room = false;
  for (int round = 1;; ++round) {
    ASSIGN_OR_RETURN(volume::FileSet files, open.NewFileSet(stop));
    const index::State listing = open.IndexState();
    RETURN_IF_ERROR(files.AddGlobs(request.globs));
    if (request.list) RETURN_IF_ERROR(files.AddList(*request.list));
    const absl::Status loaded = open.Prewarm(files.Files(), throttle, on_progress, stop);
    const bool is_outdated = origin::IsVersionGone(loaded) && FollowsOrigin(entry.spec);
    if (is_outdated) RETURN_IF_ERROR(open.Refresh(stop));
    const bool changed = IndexVersion::Of(open.IndexState()) != IndexVersion::Of(listing);
    if ((loaded.ok() || is_outdated) && changed && round < kMaxPrewarmRounds) continue;
    if (IsOutOfSpace(loaded) && !std::exchange(made_room, true) &&
        MakeRoomFor(files, volumes, entry, stop).ok()) {
      continue;
    }
    if (ReasonOf(loaded) != Reason::kNoMatch) RETURN_IF_ERROR(loaded);
    if (request.pin && loaded.ok()) {
      RETURN_IF_ERROR(volumes.EditPinnedList(
          id, [&](const std::string& path) { return AddToPinnedList(path, open, files); }));
    }
    RETURN_IF_ERROR(files.Unmatched());
    RETURN_IF_ERROR(loaded);
    if (listing.skipped.count == 0) return "";
    return fmt::format("{} keys of the source cannot be shown, and so were left out: {}",
                       listing.skipped.count, fmt::join(listing.skipped.examples, "; "));
  }
}

absl::StatusOr<std::string> EvictFromVolume(VolumeTable& volumes, const std::string& id,
                                            const Globs& globs, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const VolumeEntry entry, FindWithoutWorkers(volumes, id));
  OpenVolume& open = *entry.volume;
  ASSIGN_OR_RETURN(volume::FileSet files, open.NewFileSet(stop));
  RETURN_IF_ERROR(files.AddGlobs(globs));
  RETURN_IF_ERROR(files.Unmatched());
  RETURN_IF_ERROR(volumes.EditPinnedList(
      id, [&](const std::string& path) { return RemoveFromPinnedList(path, open, files, stop); }));
  RETURN_IF_ERROR(open.Evict(files.Files(), /*spared=*/{}, stop));
  const bool keeps_data = SelectsData(entry.prewarm) && entry.prewarm.text != Selection::kNoFiles;
  return keeps_data ? "what the mount's prewarm option selects will be fetched again" : "";
}

}  // namespace warmset::manager
