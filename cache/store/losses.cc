#include "cache/store/losses.h"

#include <utility>

namespace warmset::store {
namespace {

// Beyond this many damaged blocks, a block's whole segment is marked lost, to bound memory use.
constexpr std::size_t kMaxBlocks = 16384;

}  // namespace

bool Losses::Includes(const BlockKey& key, const Extent& extent) const {
  if (counters_[extent.segment % kCounters] == 0) return false;
  const MutexLock lock(mutex_);
  const auto block = blocks_.find(key);
  return segments_.contains(extent.segment) || (block != blocks_.end() && block->second == extent);
}

bool Losses::AddBlock(const BlockKey& key, const Extent& extent) {
  {
    const MutexLock lock(mutex_);
    if (blocks_.size() < kMaxBlocks) {
      const auto [block, added] = blocks_.try_emplace(key, extent);
      if (!added && block->second == extent) return false;
      ++counters_[extent.segment % kCounters];
      if (!added) --counters_[std::exchange(block->second, extent).segment % kCounters];
      return true;
    }
  }
  return AddSegment(extent.segment);
}

bool Losses::AddSegment(SegmentId segment) {
  const MutexLock lock(mutex_);
  const bool added = segments_.insert(segment).second;
  if (added) ++counters_[segment % kCounters];
  return added;
}

void Losses::RemoveBlock(const BlockKey& key, const Extent& extent) {
  const MutexLock lock(mutex_);
  const auto block = blocks_.find(key);
  if (block == blocks_.end() || block->second != extent) return;
  ++removals_;
  blocks_.erase(block);
  --counters_[extent.segment % kCounters];
}

void Losses::RemoveSegment(SegmentId segment) {
  const MutexLock lock(mutex_);
  ++removals_;
  if (segments_.erase(segment) != 0) --counters_[segment % kCounters];
}

std::map<BlockKey, Extent> Losses::Blocks() const {
  const MutexLock lock(mutex_);
  return blocks_;
}

std::set<SegmentId> Losses::Segments() const {
  const MutexLock lock(mutex_);
  return segments_;
}

}  // namespace warmset::store
