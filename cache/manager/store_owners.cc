#include "cache/manager/store_owners.h"

#include <algorithm>

#include "base/config/units.h"
#include "cache/manager/budgets.h"

namespace warmset::manager {

std::map<std::string, store::Owner> StoreOwners(
    const VolumeEntries& entries, const std::map<std::string, VolumeMetadata>& metadata,
    const std::set<std::string>& mounted) {
  std::map<std::string, store::Owner> owners;
  for (const auto& [id, saved] : metadata) owners[id].name = id;
  const Budgets budgets = BudgetsOf(entries);
  for (const auto& [id, entry] : entries) {
    store::Owner& owner = owners[id];
    owner.name = id;
    owner.in_use = mounted.contains(id) || entry.prewarm.none();
    owner.pinned |= SelectsData(entry.prewarm);
    owner.tier = entry.tier;
    if (const Budget& budget = budgets.at(id); budget != Budget()) {
      // In whole MiB, so that the budget does not change with every name.
      owner.budget_bytes = budget.bytes - std::min(budget.bytes, entry.index_bytes / kMiB * kMiB);
      owner.strict_budget = budget.by_quota;
    }

    // No block is fetched twice, so some of this volume's may be charged to volumes whose sources
    // lie within its own. Those must be pinned too.
    const auto own = metadata.find(id);
    if (entry.prewarm.text != Selection::kAll || own == metadata.end()) continue;
    for (const auto& [other, saved] : metadata) owners[other].pinned |= own->second.Covers(saved);
  }
  return owners;
}

}  // namespace warmset::manager
