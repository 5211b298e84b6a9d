#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>

#include "base/huge_pages.h"
#include "base/mutex.h"
#include "cache/store/store.h"

namespace warmset::fetch {

// Blocks that are read from a disk just before a stream reaches them. The kernel keeps only two
// requests of a stream in flight, which is too few to keep a disk busy, and the store's direct I/O
// gets no read-ahead from the kernel. Safe to call from many threads.
class DiskReadAhead {
 public:
  explicit DiskReadAhead(std::size_t max_bytes) : buffers_(max_bytes) {}

  // Reads a block of `size` bytes on the caller's thread. Does nothing if the store does not have
  // it, or if there is no room. Each block takes a huge page.
  void Load(store::Store& store, const store::BlockKey& key, std::size_t size, absl::Time now);

  // Returns a part of a block, and drops the block once all its bytes have been taken. If the block
  // is being read, waits for it, but not for long: that disk may be hung.
  std::optional<store::SharedBytes> Take(const store::BlockKey& key, std::size_t offset,
                                         std::size_t size);

  // Drops the blocks that no stream has come for.
  void DropStale(absl::Time now);

 private:
  struct Entry {
    absl::Time requested_at;
    store::SharedBytes block;  // Empty while it is being read.
    std::size_t taken_bytes = 0;
  };

  // Adds an entry for the block, and returns its buffer. Returns null if it is not to be read.
  HugeBufferPool::Lease Reserve(const store::BlockKey& key, absl::Time now);
  void DropStaleLocked(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  HugeBufferPool buffers_;
  std::atomic<bool> empty_ = true;  // Spares other reads the lock.

  Mutex mutex_;
  CondVar loaded_;
  std::map<store::BlockKey, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::fetch
