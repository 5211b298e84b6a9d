#pragma once

// An inventory lists a volume's files by their ids in the store. These functions build and save
// inventories, and count or erase their cached blocks.

#include <cstdint>
#include <functional>
#include <span>
#include <stop_token>
#include <string>

#include "base/config/glob.h"
#include "cache/fetch/blocks.h"
#include "cache/index/index.h"

namespace warmset::volume {

// Calls `visit` for each file of a set, and stops at the first error.
using Inventory = std::function<absl::Status(
    const std::function<absl::Status(const fetch::SourceObject&)>& visit)>;

// The selected files that `index` has at the time of each walk. The result refers to `index` and
// `origin`, and must not outlive them.
Inventory InventoryOf(index::Index& index, const origin::Origin& origin,
                      Globs selection = Globs::All());

// A saved inventory has only ids and sizes. With it, a volume's cached data can be counted and
// erased without the volume's origin or credentials.
absl::Status SaveInventory(const Inventory& inventory, const std::string& path,
                           const std::stop_token& stop);
// Walking the result returns NotFound if the file is missing, and DataLoss if the file is damaged
// or has another format version.
Inventory SavedInventory(std::string path);

// How much of an inventory is in the store.
struct CacheCounts {
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t cached_files = 0;  // Files that are fully cached.
  std::uint64_t cached_bytes = 0;
  std::uint64_t bytes_elsewhere = 0;  // In slots outside the requested set. Not part of `bytes`.
};

// Looks up every block in the store. That takes a few microseconds per file, but unlike a running
// total it stays correct through crashes, evictions and sharing between volumes.
absl::StatusOr<CacheCounts> CountCached(store::Store& store, const Inventory& inventory,
                                        const std::stop_token& stop,
                                        const Slots& slots = AllSlots());

// Erases the blocks of the files that are in `unwanted` and in none of `protected_files`, whichever
// volume they are charged to. Blocks in the slots `kept` are not erased. An inventory that cannot
// be read counts as empty.
absl::Status EraseExcept(store::Store& store, const Inventory& unwanted,
                         std::span<const Inventory> protected_files, const std::stop_token& stop,
                         const Slots& kept = Slots());

}  // namespace warmset::volume
