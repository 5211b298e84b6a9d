#pragma once

#include <array>
#include <atomic>
#include <map>
#include <set>

#include "base/mutex.h"
#include "cache/store/layout.h"

namespace warmset::store {

// What the map still lists, but must not be served: damaged blocks, and segments that are missing
// or being evicted. The map catches up when the writer gets to it, which on a disk that cannot be
// written is never. Safe to call from many threads.
class Losses {
 public:
  // Takes no lock unless something is lost in this segment, or in one of the few that share its
  // counter.
  bool Includes(const BlockKey& key, const Place& place) const;

  // Each returns false if the loss was known.
  bool AddBlock(const BlockKey& key, const Place& place);
  bool AddSegment(SegmentId segment);

  void RemoveBlock(const BlockKey& key, const Place& place);
  void RemoveSegment(SegmentId segment);

  // Grows before each removal. A loss is removed once it has left the map, so whoever saw the map
  // before this grew may hold a row that Includes no longer warns of.
  std::uint64_t removals() const { return removals_; }

  std::map<BlockKey, Place> Blocks() const;
  std::set<SegmentId> Segments() const;

 private:
  static constexpr std::size_t kCounters = 256;

  mutable Mutex mutex_;
  std::map<BlockKey, Place> blocks_ ABSL_GUARDED_BY(mutex_);
  std::set<SegmentId> segments_ ABSL_GUARDED_BY(mutex_);
  std::array<std::atomic<int>, kCounters> counters_{};  // Of the two above, by segment.
  std::atomic<std::uint64_t> removals_ = 0;
};

}  // namespace warmset::store
