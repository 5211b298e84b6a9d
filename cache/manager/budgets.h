#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "cache/manager/volume_entry.h"

namespace warmset::manager {

// The disk space that a volume may take on this node, for its index and its cached data together.
struct Budget {
  std::uint64_t bytes = UINT64_MAX;
  bool by_quota = false;  // The volume gets less than its own size, for its namespace's quota.

  bool operator==(const Budget&) const = default;
};

using Budgets = std::map<std::string, Budget>;  // By volume id.

// Volumes that together ask for more than their namespace's quota share it equally, except that
// none gets more than its own size.
Budgets BudgetsOf(const VolumeEntries& entries);

}  // namespace warmset::manager
