#include "cache/store/reuse.h"

#include <xxhash.h>

#include <algorithm>
#include <ranges>

namespace warmset::store {
namespace {

constexpr std::size_t kRepeatsPerOwner = 2048;

}  // namespace

std::optional<ReuseTracker::Miss> ReuseTracker::Exchange(const Miss& miss) {
  misses_.resize(kTables * kSlotsPerTable);
  std::optional<Miss> previous;
  for (std::size_t table = 0; table < kTables && miss.hash % (1U << 4 * table) == 0; ++table) {
    Miss& slot = misses_[table * kSlotsPerTable + (miss.hash >> 32) % kSlotsPerTable];
    if (slot.hash == miss.hash) previous = slot;
    slot = miss;
  }
  return previous;
}

void ReuseTracker::NoteWrite(SegmentId segment) {
  NoteUse(segment);
  const MutexLock lock(mutex_);
  newest_ = std::max(newest_.value_or(0), segment);
}

void ReuseTracker::NoteMiss(const std::string& owner, const BlockKey& key, std::size_t size) {
  const MutexLock lock(mutex_);
  const std::uint64_t now = now_ += size;
  const std::uint64_t hash = XXH3_64bits_withSeed(key.object.data(), key.object.size(), key.index);
  const std::optional<Miss> previous = Exchange({hash, now, newest_.value_or(UINT32_MAX)});
  if (!previous) return;

  History& history = histories_[owner];
  const Repeat repeat{*previous, now};
  const std::uint64_t gap = now - (history.latest.empty() ? 0 : history.latest.back().time);
  if (gap >= repeat.interval() / 4) history.began = now;
  history.longest_interval =
      std::max(repeat.interval() + gap / 4, history.longest_interval) - gap / 4;
  // In a long loop, the tables know only a sample of the blocks, and this one stands for many.
  const std::uint64_t bytes =
      std::max<std::uint64_t>(size, repeat.interval() / (kSlotsPerTable / 4));
  history.credit = std::min(history.credit + static_cast<std::int64_t>(bytes),
                            static_cast<std::int64_t>(repeat.interval()));
  if (history.latest.size() == kRepeatsPerOwner) history.latest.pop_front();
  history.latest.push_back(repeat);
}

bool ReuseTracker::IsRepeating(const std::string& owner) const {
  const MutexLock lock(mutex_);
  const auto found = histories_.find(owner);
  if (found == histories_.end()) return false;
  const Repeat& repeat = found->second.latest.back();
  return now_ - repeat.time <= repeat.interval() / 256;
}

void ReuseTracker::NoteEvicted(const std::string& owner, std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  if (const auto found = histories_.find(owner); found != histories_.end())
    found->second.credit -= static_cast<std::int64_t>(bytes * 3 / 4);
}

void ReuseTracker::Forget(const std::string& owner) {
  const MutexLock lock(mutex_);
  histories_.erase(owner);
}

std::optional<SegmentId> ReuseTracker::ChooseStale(const std::string& owner,
                                                   const std::set<SegmentId>& segments,
                                                   std::uint64_t held_bytes) const {
  const MutexLock lock(mutex_);
  const auto found = histories_.find(owner);
  if (found == histories_.end() || found->second.credit < 0) return std::nullopt;
  const History& history = found->second;

  // One short interval proves little: epochs meet, and jobs follow each other. So go back to the
  // earliest first miss of any block that has missed again during that interval.
  Miss since = history.latest.back().first;
  for (const Repeat& repeat : std::views::reverse(history.latest)) {
    if (repeat.time < history.latest.back().first.time) break;
    if (repeat.first.time < since.time) since = repeat.first;
  }

  std::size_t older = 0;
  std::size_t unused = 0;
  std::optional<SegmentId> oldest;
  std::uint64_t oldest_use = since.time;
  for (const SegmentId segment : segments) {
    if (segment > since.newest) break;
    const std::uint64_t last_use =
        last_use_[segment % last_use_.size()].load(std::memory_order_relaxed);
    ++older;
    unused += last_use < since.time ? 1 : 0;
    if (last_use >= oldest_use) continue;
    oldest = segment;
    oldest_use = last_use;
  }
  const std::uint64_t window = now_ - since.time;
  // When repeats begin, wait a little: a shuffled loop's second epoch may start with misses.
  if (now_ - history.began < window / 20) return std::nullopt;
  // A shuffled loop also leaves some segments unread for that long. But it leaves most of them so
  // only briefly, and none for much longer than the longest interval.
  const bool new_or_long = history.began > since.time || window >= held_bytes / 4;
  // If few segments are old enough to judge, they go unread by chance for that much longer.
  const bool waited = (now_ - history.began) * older >= window / 20 * segments.size();
  const bool moved_on = new_or_long && waited && unused * 4 >= older * 3;
  const bool long_unused = now_ - history.began >= history.longest_interval / 2 &&
                           now_ - oldest_use > history.longest_interval * 3 / 2;
  return moved_on || long_unused ? oldest : std::nullopt;
}

}  // namespace warmset::store
