#include "cache/store/losses.h"

#include <utility>

namespace warmset::store {
namespace {

// Past this many, a damaged block takes its whole segment along, which bounds the memory.
constexpr std::size_t kMaxBlocks = 16384;

}  // namespace

bool Losses::Includes(const BlockKey& key, const Place& place) const {
  if (counters_[place.segment % kCounters] == 0) return false;
  const MutexLock lock(mutex_);
  const auto block = blocks_.find(key);
  return segments_.contains(place.segment) || (block != blocks_.end() && block->second == place);
}

bool Losses::AddBlock(const BlockKey& key, const Place& place) {
  {
    const MutexLock lock(mutex_);
    if (blocks_.size() < kMaxBlocks) {
      const auto [block, added] = blocks_.try_emplace(key, place);
      if (!added && block->second == place) return false;
      ++counters_[place.segment % kCounters];
      if (!added) --counters_[std::exchange(block->second, place).segment % kCounters];
      return true;
    }
  }
  return AddSegment(place.segment);
}

bool Losses::AddSegment(SegmentId segment) {
  const MutexLock lock(mutex_);
  const bool added = segments_.insert(segment).second;
  if (added) ++counters_[segment % kCounters];
  return added;
}

void Losses::RemoveBlock(const BlockKey& key, const Place& place) {
  const MutexLock lock(mutex_);
  const auto block = blocks_.find(key);
  if (block == blocks_.end() || block->second != place) return;
  ++removals_;
  blocks_.erase(block);
  --counters_[place.segment % kCounters];
}

void Losses::RemoveSegment(SegmentId segment) {
  const MutexLock lock(mutex_);
  ++removals_;
  if (segments_.erase(segment) != 0) --counters_[segment % kCounters];
}

std::map<BlockKey, Place> Losses::Blocks() const {
  const MutexLock lock(mutex_);
  return blocks_;
}

std::set<SegmentId> Losses::Segments() const {
  const MutexLock lock(mutex_);
  return segments_;
}

}  // namespace warmset::store
