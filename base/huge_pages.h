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

// Memory in huge pages, where the kernel has them to give. For a large transfer it then pins one
// page and not hundreds, and the disk gets one piece. It is not touched until it is used.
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

// A few buffers of one huge page each, for threads to borrow. Safe to call from many threads.
class HugeBufferPool {
 public:
  struct GiveBack {
    void operator()(HugeBuffer* buffer) const;
    HugeBufferPool* owner;
  };
  using Lease = std::unique_ptr<HugeBuffer, GiveBack>;

  explicit HugeBufferPool(std::size_t max_bytes) : unmade_(max_bytes / kHugePageBytes) {}

  // Null if all are out.
  Lease TryTake();

 private:
  Mutex mutex_;
  std::size_t unmade_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::unique_ptr<HugeBuffer>> free_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset
