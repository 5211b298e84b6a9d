#pragma once

#include <atomic>
#include <cstdint>

#include "cache/store/block_map.h"
#include "cache/store/losses.h"
#include "cache/store/segment_reader.h"

namespace warmset::store {

// The state of a loaded disk that readers and the writer thread share.
struct Contents {
  BlockMap map;
  SegmentReader reader;
  Losses losses;
};

// A disk's counters, which survive a reload of the disk.
struct Counters {
  std::atomic<std::uint64_t> additions = 0;      // Commits that added blocks.
  std::atomic<std::uint64_t> invalidations = 0;  // All other changes to the set of blocks.
  std::atomic<std::uint64_t> capacity_bytes = 0;
  std::atomic<std::uint64_t> used_bytes = 0;
  std::atomic<std::uint64_t> free_bytes = 0;  // This and the next are of the whole file system.
  std::atomic<std::uint64_t> free_inodes = 0;
  std::atomic<std::uint64_t> overhead_bytes = 0;
  std::atomic<std::uint64_t> reclaim_bytes = 0;  // A pending Store::Reclaim request.
  std::atomic<std::uint64_t> checksum_failures = 0;
  std::atomic<std::uint64_t> evicted_bytes = 0;
};

}  // namespace warmset::store
