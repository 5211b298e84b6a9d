#include "cache/manager/cache_usage.h"

#include "base/files.h"

namespace warmset::manager {
namespace {

// A walk that nobody is waiting for may take this share of the time.
constexpr double kWalkTimeShare = 0.03;

absl::Time NextWalkTime(absl::Time began) {
  return began + (Clock::Real().Now() - began) / kWalkTimeShare;
}

}  // namespace

void CacheUsage::CountOpen(const std::string& id, const index::State& state,
                           const volume::Inventory& files, When when, const std::stop_token& stop) {
  Count(id, files, {store_.Revision(), IndexVersion::Of(state)}, when, stop);
}

void CacheUsage::CountIdle(const std::string& id, const std::stop_token& stop) {
  // An idle volume gains blocks only if one that overlaps it fetches them.
  const bool may_gain = indexes_.OverlapsAnother(id);
  Count(id, volume::SavedInventory(indexes_.InventoryPath(id)),
        {.store_revision = may_gain ? store_.Revision() : store_.LossRevision()}, When::kIfDue,
        stop);
}

void CacheUsage::Count(const std::string& id, const volume::Inventory& files, const Inputs& inputs,
                       When when, const std::stop_token& stop) {
  const absl::Time began = Clock::Real().Now();
  const Record last = Get(id);
  if (inputs == last.inputs || (when == When::kIfDue && began < last.next_count)) return;
  const absl::StatusOr<volume::CacheCounts> counts = volume::CountCached(store_, files, stop);
  if (stop.stop_requested()) return;

  const MutexLock lock(mutex_);
  Record& record = records_[id];
  record.counts = counts.ok() ? std::optional(*counts) : std::nullopt;
  record.inputs = inputs;
  record.next_count = NextWalkTime(began);
}

void CacheUsage::SaveForIdle(const std::string& id, const index::State& state,
                             const volume::Inventory& files, When when,
                             const std::stop_token& stop) {
  const absl::Time began = Clock::Real().Now();
  if (!state.listed) return;
  const std::int64_t listed_at = absl::ToUnixSeconds(state.listed_at);
  if (indexes_.MetadataOf(id).listed_at_unix_seconds != listed_at) {
    indexes_.Edit(id, [&](VolumeMetadata& saved) { saved.listed_at_unix_seconds = listed_at; });
  }

  const Record last = Get(id);
  const IndexVersion version = IndexVersion::Of(state);
  if (version == last.saved_version || (when == When::kIfDue && began < last.next_save)) return;
  const std::string path = indexes_.InventoryPath(id);
  const bool saved = volume::SaveInventory(files, path, stop).ok();
  if (!saved) RemoveTree(path).IgnoreError();  // The old one would give a wrong count.

  const MutexLock lock(mutex_);
  Record& record = records_[id];
  record.saved_version = saved ? version : IndexVersion();
  record.next_save = NextWalkTime(began);
}

std::optional<volume::CacheCounts> CacheUsage::Of(const std::string& id) const {
  return Get(id).counts;
}

void CacheUsage::Forget(const std::string& id) {
  const MutexLock lock(mutex_);
  records_.erase(id);
}

CacheUsage::Record CacheUsage::Get(const std::string& id) const {
  const MutexLock lock(mutex_);
  const auto found = records_.find(id);
  return found == records_.end() ? Record() : found->second;
}

}  // namespace warmset::manager
