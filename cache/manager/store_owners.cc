#include "cache/manager/store_owners.h"

namespace warmset::manager {

std::map<std::string, store::Owner> StoreOwners(
    const VolumeEntries& entries, const std::map<std::string, VolumeMetadata>& metadata,
    const std::set<std::string>& mounted) {
  std::map<std::string, store::Owner> owners;
  for (const auto& [id, saved] : metadata) owners[id].name = id;
  for (const auto& [id, entry] : entries) {
    store::Owner& owner = owners[id];
    owner.name = id;
    owner.in_use = mounted.contains(id) || entry.prewarm.none();
    owner.pinned |= SelectsData(entry.prewarm);
    owner.tier = entry.tier;
    if (entry.spec.budget_bytes() > 0) owner.budget_bytes = entry.spec.budget_bytes();

    // No block is fetched twice, so some of this volume's may be charged to volumes whose sources
    // lie within its own. Those must be pinned too.
    const auto own = metadata.find(id);
    if (entry.prewarm.text != Selection::kAll || own == metadata.end()) continue;
    for (const auto& [other, saved] : metadata) owners[other].pinned |= own->second.Covers(saved);
  }
  return owners;
}

}  // namespace warmset::manager
