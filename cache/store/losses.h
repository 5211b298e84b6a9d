#pragma once

#include <array>
#include <atomic>
#include <map>
#include <set>

#include "base/mutex.h"
#include "cache/store/layout.h"

namespace warmset::store {

// The data that the block map still lists but that must not be served: damaged blocks, and segments
// that are missing or being evicted. The writer thread removes them from the map later, or never if
// the disk stays read-only. Safe to call from many threads.
class Losses {
 public:
  // Takes no lock unless something is lost in this segment, or in one of the few that share its
  // counter.
  bool Includes(const BlockKey& key, const Extent& extent) const;

  // Each returns false if the loss was already recorded.
  bool AddBlock(const BlockKey& key, const Extent& extent);
  bool AddSegment(SegmentId segment);

  void RemoveBlock(const BlockKey& key, const Extent& extent);
  void RemoveSegment(SegmentId segment);

  // Increases before each removal. A loss is removed after its rows are deleted from the map. So a
  // caller that read the map before an increase may have a stale row that Includes does not report.
  std::uint64_t removals() const { return removals_; }

  std::map<BlockKey, Extent> Blocks() const;
  std::set<SegmentId> Segments() const;

 private:
  static constexpr std::size_t kCounters = 256;

  mutable Mutex mutex_;
  std::map<BlockKey, Extent> blocks_ ABSL_GUARDED_BY(mutex_);
  std::set<SegmentId> segments_ ABSL_GUARDED_BY(mutex_);
  // The number of entries in `blocks_` and `segments_`, by segment id modulo kCounters.
  std::array<std::atomic<int>, kCounters> counters_{};
  std::atomic<std::uint64_t> removals_ = 0;
};

}  // namespace warmset::store
