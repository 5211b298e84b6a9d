#include "cache/fetch/recent_blocks.h"

#include <memory>
#include <string>

#include "base/pool.h"

namespace warmset::fetch {
namespace {

constexpr absl::Duration kUnreadLifetime = absl::Seconds(5);

}  // namespace

void RecentBlocks::KeepUnstored(const store::BlockKey& key, std::span<const char> block) {
  // Copy the block, since a reference would keep its whole buffer from returning to the pool.
  const auto copy = std::make_shared<const std::string>(block.data(), block.size());
  const MutexLock lock(mutex_);
  Add(key, {{copy, *copy}});
  while (bytes_ > max_bytes_) Drop(entries_.find((unread_.empty() ? unstored_ : unread_).front()));
}

void RecentBlocks::KeepUnread(const store::BlockKey& key, store::SharedBytes block,
                              absl::Time now) {
  DropStale(now);
  const MutexLock lock(mutex_);
  if (bytes_ + CostOfBuffer(block.bytes.size()) <= max_bytes_) Add(key, {std::move(block), now});
}

std::optional<store::SharedBytes> RecentBlocks::Find(const store::BlockKey& key) const {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return std::nullopt;
  return found->second.block;
}

std::optional<store::SharedBytes> RecentBlocks::TakeUnread(const store::BlockKey& key,
                                                           std::size_t read_end) {
  if (!has_unread_.load(std::memory_order_relaxed)) return std::nullopt;
  const MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end() || !found->second.unread_since) return std::nullopt;
  store::SharedBytes block = found->second.block;
  if (read_end == block.bytes.size()) Drop(found);
  return block;
}

void RecentBlocks::DropStale(absl::Time now) {
  const MutexLock lock(mutex_);
  while (!unread_.empty()) {
    const auto oldest = entries_.find(unread_.front());
    if (oldest->second.unread_since > now - kUnreadLifetime) return;
    Drop(oldest);
  }
}

void RecentBlocks::Add(const store::BlockKey& key, Entry entry) {
  if (entries_.contains(key)) return;
  std::list<store::BlockKey>& order = entry.unread_since ? unread_ : unstored_;
  entry.place = order.insert(order.end(), key);
  bytes_ += CostOfBuffer(entry.block.bytes.size());
  entries_.emplace(key, std::move(entry));
  has_unread_ = !unread_.empty();
}

void RecentBlocks::Drop(Entries::iterator entry) {
  (entry->second.unread_since ? unread_ : unstored_).erase(entry->second.place);
  bytes_ -= CostOfBuffer(entry->second.block.bytes.size());
  entries_.erase(entry);
  has_unread_ = !unread_.empty();
}

}  // namespace warmset::fetch
