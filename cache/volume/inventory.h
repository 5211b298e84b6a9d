#pragma once

// What a volume's files are called in the store, and what the store has of them.

#include <cstdint>
#include <functional>
#include <span>
#include <stop_token>
#include <string>

#include "base/config/glob.h"
#include "cache/fetch/blocks.h"
#include "cache/index/index.h"

namespace warmset::volume {

// Visits some files, until a visit fails.
using Inventory =
    std::function<absl::Status(const std::function<absl::Status(const fetch::Source&)>& visit)>;

// The selected files that `index` has at the time of each walk. The result refers to `index` and
// `origin`, and must not outlive them.
Inventory InventoryOf(index::Index& index, const origin::Origin& origin,
                      Globs selection = Globs::All());

// A saved inventory has ids and sizes alone. It lets a volume's cache be counted and dropped
// without the volume's origin or keys.
absl::Status SaveInventory(const Inventory& inventory, const std::string& path,
                           const std::stop_token& stop);
// Walking it gives NotFound if there is none, and DataLoss if it is damaged or of another version.
Inventory SavedInventory(std::string path);

// How much of an inventory is in the store.
struct CacheCounts {
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t cached_files = 0;  // Wholly.
  std::uint64_t cached_bytes = 0;
  std::uint64_t bytes_elsewhere = 0;  // In slots that were not asked about; no part of `bytes`.
};

// Asks the store about every block. That takes a few microseconds a file, but unlike a running
// total it stays true through crashes, evictions and sharing between volumes.
absl::StatusOr<CacheCounts> CountCached(store::Store& store, const Inventory& inventory,
                                        const std::stop_token& stop,
                                        const Slots& slots = AllSlots());

// Erases the blocks of the files that are in `unwanted` and in none of `spared`, whoever they are
// charged to, but for those in the slots `kept`. An inventory that cannot be read counts as empty.
absl::Status EraseExcept(store::Store& store, const Inventory& unwanted,
                         std::span<const Inventory> spared, const std::stop_token& stop,
                         const Slots& kept = Slots());

}  // namespace warmset::volume
