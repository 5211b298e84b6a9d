#include "cache/manager/budgets.h"

#include <algorithm>
#include <vector>

namespace warmset::manager {

Budgets BudgetsOf(const VolumeEntries& entries) {
  struct Namespace {
    std::uint64_t left_bytes = 0;
    std::vector<Budget*> budgets;
  };
  Budgets budgets;
  std::map<std::string, Namespace> limited;
  for (const auto& [id, entry] : entries) {
    Budget& budget = budgets[id];
    if (entry.spec.budget_bytes() > 0) budget.bytes = entry.spec.budget_bytes();
    if (!entry.namespace_quota_bytes) continue;
    Namespace& name_space = limited[entry.spec.claim_namespace()];
    name_space.left_bytes = *entry.namespace_quota_bytes;
    name_space.budgets.push_back(&budget);
  }
  for (auto& [name, name_space] : limited) {
    std::ranges::sort(name_space.budgets, {}, &Budget::bytes);
    for (std::size_t left = name_space.budgets.size(); Budget * budget : name_space.budgets) {
      const std::uint64_t share = name_space.left_bytes / left--;
      if (share < budget->bytes) *budget = {share, /*by_quota=*/true};
      name_space.left_bytes -= budget->bytes;
    }
  }
  return budgets;
}

}  // namespace warmset::manager
