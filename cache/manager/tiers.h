#pragma once

#include <string>
#include <vector>

#include "base/config/config.h"
#include "cache/store/store.h"

namespace warmset::manager {

// As other processes fill a disk, warmset gives way in steps. Below a tier's `keepFree` the cache
// stops growing, and evicts idle data. Below the first of these fractions of it, the cache evicts
// any data. Below the second, writes to volumes wait for space. With the chart's 25%, all that
// happens before kubelet starts to evict pods, at 15%.
inline constexpr double kEvictAllBelow = 0.875;
inline constexpr double kStopWritesBelow = 2.0 / 3;

// The store's directory under a tier's path.
std::string StoreDirectory(const std::string& tier_path);

// The disks that this node has of the configured tiers, fastest first. A path that does not exist
// is left out, never made: it would be made on the root disk. So is a tier's second path on one
// file system.
std::vector<store::DiskOptions> FindDisks(const std::vector<TierConfig>& tiers);

}  // namespace warmset::manager
