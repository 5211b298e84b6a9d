#include "cache/fetch/disk_read_ahead.h"

#include "base/clock.h"

namespace warmset::fetch {
namespace {

// After this long, a block's stream has evidently ended or paused.
constexpr absl::Duration kLifetime = absl::Seconds(1);
constexpr absl::Duration kMaxWait = absl::Milliseconds(250);

}  // namespace

void DiskReadAhead::Load(store::Store& store, const store::BlockKey& key, std::size_t size,
                         absl::Time now) {
  static_assert(store::Store::ScratchBytes(store::kBlockBytes) <= kHugePageBytes);
  const std::shared_ptr<HugeBuffer> buffer = Reserve(key, now);
  if (!buffer) return;
  const auto bytes = store.Read(key, 0, size, buffer->bytes());

  const MutexLock lock(mutex_);
  if (bytes) {
    entries_.at(key).block = {buffer, *bytes};
  } else {
    entries_.erase(key);
    empty_ = entries_.empty();
  }
  loaded_.NotifyAll();
}

HugeBufferPool::Lease DiskReadAhead::Reserve(const store::BlockKey& key, absl::Time now) {
  const MutexLock lock(mutex_);
  DropStaleLocked(now);
  HugeBufferPool::Lease buffer = entries_.contains(key) ? nullptr : buffers_.TryTake();
  if (!buffer) return nullptr;
  entries_[key] = {.requested_at = now};
  empty_ = false;
  return buffer;
}

std::optional<store::SharedBytes> DiskReadAhead::Take(const store::BlockKey& key,
                                                      std::size_t offset, std::size_t size) {
  if (empty_.load(std::memory_order_relaxed)) return std::nullopt;
  const MutexLock lock(mutex_);
  auto found = entries_.find(key);
  for (; found != entries_.end() && !found->second.block.backing; found = entries_.find(key)) {
    const absl::Duration left = found->second.requested_at + kMaxWait - Clock::Real().Now();
    if (left <= absl::ZeroDuration()) return std::nullopt;
    loaded_.WaitFor(mutex_, left);
  }
  if (found == entries_.end()) return std::nullopt;

  const store::SharedBytes block = found->second.block;
  found->second.taken_bytes += size;
  if (found->second.taken_bytes >= block.bytes.size()) entries_.erase(found);
  empty_ = entries_.empty();
  return store::SharedBytes{block.backing, block.bytes.subspan(offset, size)};
}

void DiskReadAhead::DropStale(absl::Time now) {
  const MutexLock lock(mutex_);
  DropStaleLocked(now);
}

void DiskReadAhead::DropStaleLocked(absl::Time now) {
  std::erase_if(entries_, [&](const auto& entry) {
    return entry.second.block.backing && now - entry.second.requested_at > kLifetime;
  });
  empty_ = entries_.empty();
}

}  // namespace warmset::fetch
