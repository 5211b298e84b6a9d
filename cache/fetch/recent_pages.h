#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/mutex.h"
#include "cache/store/block.h"

namespace warmset::fetch {

// Speeds up readers that read a file one page at a time, such as through an mmap with the kernel's
// read-ahead turned off. When a small read starts where another ended, the caller reads the rest of
// the chunk from disk too, and keeps it here. Random reads never trigger that.
//
// `file` is as in RecentFiles. Safe to call from many threads.
class RecentPages {
 public:
  static constexpr std::size_t kChunkBytes = 64 << 10;

  struct Advice {
    store::SharedBytes bytes;  // The requested bytes, if they are cached here.
    bool continues = false;    // Otherwise, whether to read to the chunk's end and call Keep.
  };

  explicit RecentPages(std::size_t max_bytes) : entries_(max_bytes / kChunkBytes) {}

  static constexpr bool IsSmall(std::uint64_t offset, std::size_t size) {
    return size <= kChunkBytes / 4 && offset % kChunkBytes + size <= kChunkBytes;
  }

  // Records a read, which must satisfy IsSmall.
  Advice Observe(std::uint64_t file, std::uint64_t offset, std::size_t size);
  void Keep(std::uint64_t file, std::uint64_t offset, store::SharedBytes bytes);

 private:
  struct Entry {
    Mutex mutex;
    std::uint64_t file ABSL_GUARDED_BY(mutex) = 0;
    // The file offset of `bytes` or, if they are empty, of the end of the last read.
    std::uint64_t offset ABSL_GUARDED_BY(mutex) = UINT64_MAX;
    store::SharedBytes bytes ABSL_GUARDED_BY(mutex);
  };

  Entry& EntryOf(std::uint64_t file, std::uint64_t offset) {
    return entries_[(file * 31 + offset / kChunkBytes) % entries_.size()];
  }

  std::vector<Entry> entries_;
};

}  // namespace warmset::fetch
