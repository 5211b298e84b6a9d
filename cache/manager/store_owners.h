#pragma once

#include <map>
#include <set>
#include <string>

#include "base/config/options.h"
#include "cache/manager/volume_entry.h"
#include "cache/manager/volume_metadata.h"
#include "cache/store/store.h"

namespace warmset::manager {

inline bool SelectsData(const Selection& selection) {
  return !selection.none() && selection.text != Selection::kMetadata;
}

// What the store must know of each volume in order to place and evict its blocks. The result has
// every volume that has an entry or metadata, by id.
std::map<std::string, store::Owner> StoreOwners(
    const VolumeEntries& entries, const std::map<std::string, VolumeMetadata>& metadata,
    const std::set<std::string>& mounted);

}  // namespace warmset::manager
