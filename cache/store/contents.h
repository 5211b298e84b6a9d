#pragma once

#include <atomic>
#include <cstdint>

#include "cache/store/block_map.h"
#include "cache/store/losses.h"
#include "cache/store/segment_reader.h"

namespace warmset::store {

// What readers and the writer share of a disk that is loaded.
struct Contents {
  BlockMap map;
  SegmentReader reader;
  Losses losses;
};

// A disk's figures, which last when it is loaded again.
struct Counters {
  std::atomic<std::uint64_t> additions = 0;  // Commits that added blocks.
  std::atomic<std::uint64_t> upsets = 0;     // All other changes to which blocks there are.
  std::atomic<std::uint64_t> capacity_bytes = 0;
  std::atomic<std::uint64_t> used_bytes = 0;
  std::atomic<std::uint64_t> overhead_bytes = 0;
  std::atomic<std::uint64_t> yield_bytes = 0;  // To be given up, once.
  std::atomic<std::uint64_t> checksum_failures = 0;
  std::atomic<std::uint64_t> evicted_bytes = 0;
};

}  // namespace warmset::store
