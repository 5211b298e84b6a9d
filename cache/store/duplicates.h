#pragma once

// Finds blocks that are on more than one disk. Duplicates arise when blocks are fetched again while
// the disk that holds them is offline.

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/store/disk.h"

namespace warmset::store {

struct Duplicates {
  // For each disk, the blocks to erase. Each has just been read successfully from a faster disk.
  std::vector<std::vector<BlockKey>> by_disk;
  std::optional<BlockKey> next;  // Where to resume, or nullopt if the scan is complete.
};

// Compares the disks' maps starting at key `from`, until it has seen `max_blocks` or read
// `max_bytes`. Reads only duplicated blocks, and erases copies that cannot be read.
Duplicates FindDuplicates(std::span<const std::unique_ptr<Disk>> disks, const BlockKey& from,
                          std::size_t max_blocks, std::size_t max_bytes);

}  // namespace warmset::store
