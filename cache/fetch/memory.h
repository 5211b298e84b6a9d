#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <span>

#include "base/huge_pages.h"
#include "base/mutex.h"
#include "base/pool.h"
#include "cache/fetch/recent_files.h"
#include "cache/fetch/recent_pages.h"
#include "cache/store/block.h"

namespace warmset::fetch {

// Keeps in memory the most recent blocks that were not stored on a disk. Without it, a file that
// does not fit in the cache would be fetched again for each small read, and read-ahead would not
// work. Safe to call from many threads.
class OverflowCache {
 public:
  explicit OverflowCache(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  void Keep(const store::BlockKey& key, std::span<const char> block);
  std::optional<store::SharedBytes> Find(const store::BlockKey& key) const;

 private:
  const std::size_t max_bytes_;
  mutable Mutex mutex_;
  std::size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<store::BlockKey, store::SharedBytes> blocks_ ABSL_GUARDED_BY(mutex_);
  std::deque<store::BlockKey> order_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
};

// Divides the node's memory budget among its uses. The parts are fixed to prevent deadlock: work
// that holds memory from one part may wait for work that needs another, on this or another node.
struct Memory {
  explicit Memory(std::size_t bytes)
      : fetching(bytes / 2),
        awaiting_peers(bytes / 4),
        serving_peers(bytes / 16),
        listing(bytes / 8),
        large_hits(bytes / 16),
        overflow(bytes / 64 * 11),
        recent_files(bytes / 16),
        recent_pages(bytes / 64),
        read_ahead_bytes(bytes / 8) {}

  Pool fetching;        // Data on its way to a disk. Gives backpressure when a disk is slow.
  Pool awaiting_peers;  // Caps remote requests at half of `fetching`.
  Pool serving_peers;   // Data on its way from a disk to another node.
  Pool listing;
  HugeBufferPool large_hits;
  OverflowCache overflow;
  RecentFiles recent_files;
  RecentPages recent_pages;

  // The maximum read-ahead window. `overflow` is larger, so read-ahead works with a full cache too.
  const std::size_t read_ahead_bytes;
};

}  // namespace warmset::fetch
