#include "base/huge_pages.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>

namespace warmset {

HugeBuffer::HugeBuffer(std::size_t size) : size_(size) {
  // To get an aligned range, map one extra huge page and unmap the excess at both ends.
  const std::size_t rounded_size = RoundUpToHugePages(size);
  void* mapped = mmap(nullptr, rounded_size + kHugePageBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const std::size_t padding = -reinterpret_cast<std::uintptr_t>(mapped) % kHugePageBytes;
  bytes_ = {static_cast<char*>(mapped) + padding, Unmap{rounded_size}};
  if (padding > 0) munmap(mapped, padding);
  munmap(bytes_.get() + rounded_size, kHugePageBytes - padding);
  madvise(bytes_.get(), size, MADV_HUGEPAGE);
}

void HugeBuffer::Unmap::operator()(char* bytes) const { munmap(bytes, size); }

HugeBufferPool::Lease HugeBufferPool::TryTake() {
  const MutexLock lock(mutex_);
  if (free_.empty()) {
    if (unallocated_ == 0) return {nullptr, {this}};
    --unallocated_;
    free_.push_back(std::make_unique<HugeBuffer>(kHugePageBytes));
  }
  // The most recently returned buffer is the most likely to be in the CPU cache.
  Lease lease(free_.back().release(), {this});
  free_.pop_back();
  return lease;
}

void HugeBufferPool::ReturnToPool::operator()(HugeBuffer* buffer) const {
  const MutexLock lock(owner->mutex_);
  owner->free_.emplace_back(buffer);
}

}  // namespace warmset
