#pragma once

#include <atomic>
#include <cstddef>
#include <list>
#include <map>
#include <optional>
#include <span>

#include "base/mutex.h"
#include "cache/store/block.h"

namespace warmset::fetch {

// Blocks that stay in memory for a while after they were fetched. Safe to call from many threads.
class RecentBlocks {
 public:
  explicit RecentBlocks(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  // Keeps a copy of a block that no disk has taken, in place of the oldest. Without it, a file that
  // does not fit in the cache would be fetched again for each small read, and read-ahead would not
  // work.
  void KeepUnstored(const store::BlockKey& key, std::span<const char> block);

  // Keeps a stored block that a reader is about to reach, which saves reading it back from the
  // disk. Does nothing if there is no room, because the older blocks are needed sooner.
  void KeepUnread(const store::BlockKey& key, store::SharedBytes block, absl::Time now);

  std::optional<store::SharedBytes> Find(const store::BlockKey& key) const;

  // Finds only a block from KeepUnread, and drops it if this read ends at its end.
  std::optional<store::SharedBytes> TakeUnread(const store::BlockKey& key, std::size_t read_end);

  // Drops the unread blocks that their readers have evidently passed or given up.
  void DropStale(absl::Time now);

 private:
  struct Entry {
    store::SharedBytes block;
    std::optional<absl::Time> unread_since;
    std::list<store::BlockKey>::iterator place;
  };
  using Entries = std::map<store::BlockKey, Entry>;

  void Add(const store::BlockKey& key, Entry entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Drop(Entries::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::size_t max_bytes_;
  std::atomic<bool> has_unread_ = false;  // Spares warm reads the lock.

  mutable Mutex mutex_;
  std::size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Entries entries_ ABSL_GUARDED_BY(mutex_);
  std::list<store::BlockKey> unstored_ ABSL_GUARDED_BY(mutex_);  // Both oldest first.
  std::list<store::BlockKey> unread_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::fetch
