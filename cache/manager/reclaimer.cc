#include "cache/manager/reclaimer.h"

#include <algorithm>

#include "base/log.h"

namespace warmset::manager {
namespace {

using VolumeMetadata = IndexRegistry::VolumeMetadata;

// The time that the controller has to hear of our caches, and say which claims still exist.
constexpr absl::Duration kRetainedNewsWithin = absl::Minutes(10);

bool Exists(const Claims& claims, const std::string& id) {
  return claims.open.contains(id) || claims.retained.contains(id);
}

}  // namespace

absl::Status Reclaimer::Evict(const std::string& id, const Claims& claims,
                              const std::stop_token& stop) {
  std::vector<volume::Inventory> spared =
      Neighbours(id, claims, [&](const std::string& other) { return Exists(claims, other); });
  if (const auto own = claims.open.find(id); own != claims.open.end()) {
    const auto& [volume, warm, slots] = own->second;
    if (SelectsData(warm)) {
      if (!slots.all()) {
        RETURN_IF_ERROR(volume::EraseExcept(store_, InventoryOf(id, claims), spared, stop, slots));
      }
      spared.push_back(volume ? volume::InventoryOf(*volume, warm.globs) : InventoryOf(id, claims));
    }
  }
  return Drop(id, claims, spared, stop);
}

void Reclaimer::EvictOnce(const std::string& id, const std::string& request, const Claims& claims,
                          const std::stop_token& stop) {
  const VolumeMetadata card = indexes_.CardOf(id);
  if (request.empty() || request == card.evict_now || card.reach.empty()) return;
  LogInfo("evicting the cached data of {}, as its claim asks", id);
  if (!Evict(id, claims, stop).ok()) return;
  indexes_.Edit(id, [&](VolumeMetadata& saved) {
    saved.evict_now = request;
    saved.given_up = !claims.open.contains(id);
  });
}

std::vector<std::string> Reclaimer::Expire(const Claims& claims, const std::stop_token& stop) {
  const std::map<std::string, VolumeMetadata> cards = indexes_.Cards();
  std::set<std::string> expired;
  for (const auto& [id, card] : cards) {
    if (Exists(claims, id)) {
      indexes_.NoteClaimed(id);
    } else if (indexes_.SinceClaimed(id) >= retain_for_) {
      expired.insert(id);
    }
  }
  if (Clock::Real().Now() - started_ < std::min(retain_for_, kRetainedNewsWithin)) return {};

  std::vector<std::string> emptied;
  for (const std::string& id : expired) {
    const VolumeMetadata& card = cards.at(id);
    const std::vector<volume::Inventory> spared =
        Neighbours(id, claims, [&](const std::string& other) { return !expired.contains(other); });
    // While others live on blocks that are charged to it, it stays on the indexes.
    if (card.given_up && !spared.empty()) continue;
    LogInfo("erasing the cache of {}, whose claim is gone", id);
    if (!Drop(id, claims, spared, stop).ok()) break;
    if (spared.empty()) {
      emptied.push_back(id);
    } else {
      indexes_.Edit(id, [](VolumeMetadata& saved) { saved.given_up = true; });
    }
  }
  return emptied;
}

absl::Status Reclaimer::Drop(const std::string& id, const Claims& claims,
                             const std::vector<volume::Inventory>& spared,
                             const std::stop_token& stop) {
  if (spared.empty()) store_.Evict(id);  // Quicker, and takes old versions of files too.
  return volume::EraseExcept(store_, InventoryOf(id, claims), spared, stop);
}

std::vector<volume::Inventory> Reclaimer::Neighbours(
    const std::string& id, const Claims& claims,
    const std::function<bool(const std::string&)>& counts) const {
  const VolumeMetadata own = indexes_.CardOf(id);
  std::vector<volume::Inventory> inventories;
  for (const auto& [other, card] : indexes_.Cards()) {
    const bool holds_on = claims.open.contains(other) || !card.given_up;
    if (other != id && holds_on && card.Overlaps(own) && counts(other)) {
      inventories.push_back(InventoryOf(other, claims));
    }
  }
  return inventories;
}

volume::Inventory Reclaimer::InventoryOf(const std::string& id, const Claims& claims) const {
  const auto open = claims.open.find(id);
  return open != claims.open.end() && open->second.volume
             ? volume::InventoryOf(*open->second.volume)
             : volume::SavedInventory(indexes_.InventoryPath(id));
}

}  // namespace warmset::manager
