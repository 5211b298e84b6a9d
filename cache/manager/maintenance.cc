#include "cache/manager/maintenance.h"

#include <utility>

#include "base/clock.h"

namespace warmset::manager {
namespace {

constexpr absl::Duration kSlowTaskInterval = absl::Seconds(2);

}  // namespace

Maintenance::Maintenance(VolumeTable& volumes, Reclaimer& reclaimer, CacheUsage& usage,
                         IndexRegistry& indexes, const StagingDirectories& staging,
                         store::Store& store, Options options)
    : volumes_(volumes),
      reclaimer_(reclaimer),
      usage_(usage),
      indexes_(indexes),
      staging_(staging),
      store_(store),
      options_(std::move(options)) {
  ReserveRoomForIndexes();
}

void Maintenance::RunOnce(const std::stop_token& stop) {
  const bool slow_tasks_due = Clock::Real().Now() >= next_slow_tasks_;
  volumes_.CloseUnwanted([&](const std::string& id, OpenVolume& volume) {
    usage_.SaveForIdle(id, volume.IndexState(), volume.Files(), CacheUsage::When::kNow, stop);
  });
  Reclaim(/*expire=*/slow_tasks_due, stop);
  if (options_.count_usage) CountUsage(stop);
  if (!slow_tasks_due) return;
  RunSlowTasks();
  next_slow_tasks_ = Clock::Real().Now() + kSlowTaskInterval;
}

void Maintenance::Reclaim(bool expire, const std::stop_token& stop) {
  const auto evictions = volumes_.Evictions();
  if (!evictions) return;  // Since the boot, nobody has said which claims exist.
  LiveVolumes live = volumes_.Live();
  for (const auto& [id, request] : *evictions) reclaimer_.EvictOnce(id, request, live, stop);
  if (!expire) return;
  // A volume with unsent files is kept whole, as if its claim still existed.
  for (const std::string& id : staging_.VolumeIds()) {
    if (!live.Contains(id) && staging_.Unsent(id).files > 0) live.retained.insert(id);
  }
  // So is one that `prewarm --pin` has pinned files of.
  for (const auto& [id, metadata] : indexes_.AllMetadata()) {
    if (indexes_.HasPinnedList(id)) live.retained.insert(id);
  }
  for (const std::string& id : reclaimer_.Expire(live, stop)) {
    volumes_.IfAbsent(id, [&] {
      indexes_.Remove(id);
      staging_.Remove(id);
      usage_.Forget(id);
      store_.SetOwner({.name = id});
    });
  }
}

void Maintenance::CountUsage(const std::stop_token& stop) {
  const auto open = volumes_.OpenVolumes();
  for (const auto& [id, metadata] : indexes_.AllMetadata()) {
    const auto found = open.find(id);
    if (found == open.end()) {
      usage_.CountIdle(id, stop);
      continue;
    }
    OpenVolume& volume = *found->second;
    usage_.CountOpen(id, volume.IndexState(), volume.Files(), CacheUsage::When::kIfDue, stop);
    usage_.SaveForIdle(id, volume.IndexState(), volume.Files(), CacheUsage::When::kIfDue, stop);
  }
}

void Maintenance::RunSlowTasks() {
  ReserveRoomForIndexes();
  for (const auto& [id, volume] : volumes_.OpenVolumes()) {
    volume->DropRetiredFiles(/*erase=*/!indexes_.OverlapsAnother(id)).IgnoreError();
    volume->FollowNewestListing();
  }
  volumes_.RetryFailedPrewarms();
}

void Maintenance::ReserveRoomForIndexes() {
  store_.SetOverhead(options_.index_disk_path, indexes_.DiskBytes());
}

}  // namespace warmset::manager
