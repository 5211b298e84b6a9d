#include "cache/manager/cache_usage.h"

#include "base/files.h"
#include "cache/volume/volume.h"

namespace warmset::manager {
namespace {

// A walk that nobody is waiting for may take this share of the time.
constexpr double kDuty = 0.03;

absl::Time NextTurn(absl::Time began) { return began + (Clock::Real().Now() - began) / kDuty; }

}  // namespace

void CacheUsage::CountOpen(const std::string& id, volume::Volume& volume, bool now,
                           const std::stop_token& stop) {
  Count(id, InventoryOf(volume), {store_.Revision(), IndexVersion::Of(volume.index())}, now, stop);
}

void CacheUsage::CountIdle(const std::string& id, bool shared, const std::stop_token& stop) {
  Count(id, volume::SavedInventory(indexes_.InventoryPath(id)),
        {.store_revision = shared ? store_.Revision() : store_.LossRevision()}, /*now=*/false,
        stop);
}

void CacheUsage::Count(const std::string& id, const volume::Inventory& inventory,
                       const Basis& basis, bool now, const std::stop_token& stop) {
  const absl::Time began = Clock::Real().Now();
  const Tally last = Get(id);
  if (basis == last.basis || (!now && began < last.next_census)) return;
  const absl::StatusOr<volume::CacheCounts> census = volume::CountCached(store_, inventory, stop);
  if (stop.stop_requested()) return;

  const MutexLock lock(mutex_);
  Tally& tally = tallies_[id];
  tally.census = census.ok() ? std::optional(*census) : std::nullopt;
  tally.basis = basis;
  tally.next_census = NextTurn(began);
}

void CacheUsage::Shelve(const std::string& id, volume::Volume& volume, bool now,
                        const std::stop_token& stop) {
  const absl::Time began = Clock::Real().Now();
  const index::State state = volume.index().GetState().value_or(index::State());
  if (!state.listed) return;
  const std::int64_t listed_at = absl::ToUnixSeconds(state.listed_at);
  if (indexes_.CardOf(id).listed_at_unix_seconds != listed_at) {
    indexes_.Edit(
        id, [&](IndexRegistry::VolumeMetadata& card) { card.listed_at_unix_seconds = listed_at; });
  }

  const Tally last = Get(id);
  if (IndexVersion::Of(state) == last.shelved || (!now && began < last.next_shelving)) return;
  const std::string path = indexes_.InventoryPath(id);
  const bool saved = volume::SaveInventory(InventoryOf(volume), path, stop).ok();
  if (!saved) RemoveTree(path).IgnoreError();  // No count is better than an untrue one.

  const MutexLock lock(mutex_);
  Tally& tally = tallies_[id];
  tally.shelved = saved ? IndexVersion::Of(state) : IndexVersion();
  tally.next_shelving = NextTurn(began);
}

std::optional<volume::CacheCounts> CacheUsage::Of(const std::string& id) const {
  return Get(id).census;
}

void CacheUsage::Forget(const std::string& id) {
  const MutexLock lock(mutex_);
  tallies_.erase(id);
}

CacheUsage::Tally CacheUsage::Get(const std::string& id) const {
  const MutexLock lock(mutex_);
  const auto found = tallies_.find(id);
  return found == tallies_.end() ? Tally() : found->second;
}

}  // namespace warmset::manager
