#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/mutex.h"
#include "cache/store/block.h"

namespace warmset::fetch {

// For readers that go through a file a page at a time, as one does whose mapping has the kernel's
// read-ahead turned off. Once a small read continues another, the rest of its chunk is read from
// the disk with it, and kept here. Reads that are truly random never cause that.
//
// `file` is as in RecentFiles. Safe to call from many threads.
class RecentPages {
 public:
  static constexpr std::size_t kChunkBytes = 64 << 10;

  struct Advice {
    store::SharedBytes bytes;  // What was asked for, if it is here.
    bool continues = false;    // If not: whether to read up to the chunk's end, and Keep that.
  };

  explicit RecentPages(std::size_t max_bytes) : entries_(max_bytes / kChunkBytes) {}

  static constexpr bool IsSmall(std::uint64_t offset, std::size_t size) {
    return size <= kChunkBytes / 4 && offset % kChunkBytes + size <= kChunkBytes;
  }

  // Notes a read that IsSmall.
  Advice Observe(std::uint64_t file, std::uint64_t offset, std::size_t size);
  void Keep(std::uint64_t file, std::uint64_t offset, store::SharedBytes bytes);

 private:
  struct Entry {
    Mutex mutex;
    std::uint64_t file ABSL_GUARDED_BY(mutex) = 0;
    std::uint64_t offset ABSL_GUARDED_BY(mutex) =
        UINT64_MAX;  // Of the bytes, or where a read ended.
    store::SharedBytes bytes ABSL_GUARDED_BY(mutex);
  };

  Entry& EntryOf(std::uint64_t file, std::uint64_t offset) {
    return entries_[(file * 31 + offset / kChunkBytes) % entries_.size()];
  }

  std::vector<Entry> entries_;
};

}  // namespace warmset::fetch
