#pragma once

#include <string>
#include <vector>

#include "base/config/config.h"
#include "cache/store/store.h"

namespace warmset::manager {

// The store's directory under a tier's path.
std::string StoreDirectory(const std::string& tier_path);

// The disks that this node has of the configured tiers, fastest first. A path that does not exist
// is left out, never made: it would be made on the root disk. So is a tier's second path on one
// file system.
std::vector<store::DiskOptions> FindDisks(const std::vector<TierConfig>& tiers);

}  // namespace warmset::manager
