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

// The latest blocks that no disk would take. Without them, a file that does not fit the cache would
// be fetched anew for each small read, and could not be read ahead. Safe to call from many threads.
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

// The node's one budget of memory, and what it goes to. The parts are fixed, since work that holds
// one may be waiting for work that needs another, here or on another node.
struct Memory {
  explicit Memory(std::size_t bytes)
      : fetching(bytes / 2),
        awaiting_peers(bytes / 4),
        serving_peers(bytes / 16),
        listing(bytes / 8),
        large_hits(bytes / 16),
        spares(bytes / 64 * 11),
        recent_files(bytes / 16),
        recent_pages(bytes / 64),
        read_ahead_bytes(bytes / 8) {}

  Pool fetching;        // Data on its way to a disk. A slow disk holds fetching back through it.
  Pool awaiting_peers;  // The half of that which may be waiting for another node to fetch.
  Pool serving_peers;   // Data on its way from a disk to another node.
  Pool listing;
  HugeBufferPool large_hits;
  OverflowCache spares;
  RecentFiles recent_files;
  RecentPages recent_pages;

  // A stream's widest window. The spares hold more, so it works when the cache is full too.
  const std::size_t read_ahead_bytes;
};

}  // namespace warmset::fetch
