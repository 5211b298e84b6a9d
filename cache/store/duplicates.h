#pragma once

// Finds blocks that several disks hold. That comes of fetching them again while one was away.

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/store/disk.h"

namespace warmset::store {

struct Duplicates {
  std::vector<std::vector<BlockKey>> by_disk;  // Each has just been read from a faster disk.
  std::optional<BlockKey> next;                // Where to go on; nothing at the end.
};

// Compares the disks' maps from the key `from` on, until it has seen `max_blocks`, or read
// `max_bytes`. It reads only blocks that are held twice, and erases copies that cannot be read.
Duplicates FindDuplicates(std::span<const std::unique_ptr<Disk>> disks, const BlockKey& from,
                          std::size_t max_blocks, std::size_t max_bytes);

}  // namespace warmset::store
