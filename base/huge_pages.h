#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/mutex.h"

namespace warmset {

inline constexpr std::size_t kHugePageBytes = 2 << 20;

constexpr std::size_t RoundUpToHugePages(std::size_t size) {
  return (size + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
}

// A buffer backed by transparent huge pages, if the kernel has any. For a large transfer the kernel
// then pins one page instead of hundreds, and the disk gets one contiguous segment. The memory is
// not faulted in until it is used.
class HugeBuffer {
 public:
  explicit HugeBuffer(std::size_t size);
  std::span<char> bytes() const { return {bytes_.get(), size_}; }

 private:
  struct Unmap {
    void operator()(char* bytes) const;
    std::size_t size;
  };

  std::unique_ptr<char, Unmap> bytes_;
  std::size_t size_;
};

// A bounded pool of buffers of one huge page each. Safe to call from many threads.
class HugeBufferPool {
 public:
  struct ReturnToPool {
    void operator()(HugeBuffer* buffer) const;
    HugeBufferPool* owner;
  };
  using Lease = std::unique_ptr<HugeBuffer, ReturnToPool>;

  explicit HugeBufferPool(std::size_t max_bytes) : unallocated_(max_bytes / kHugePageBytes) {}

  // Returns null if all buffers are in use.
  Lease TryTake();

 private:
  Mutex mutex_;
  std::size_t unallocated_ ABSL_GUARDED_BY(mutex_);  // How many more buffers may be allocated.
  std::vector<std::unique_ptr<HugeBuffer>> free_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset
