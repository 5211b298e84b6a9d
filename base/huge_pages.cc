#include "base/huge_pages.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>

namespace warmset {

HugeBuffer::HugeBuffer(std::size_t size) : size_(size) {
  // One page more is mapped, and then the ends are cut off where they are not aligned.
  const std::size_t kept = RoundUpToHugePages(size);
  void* mapped = mmap(nullptr, kept + kHugePageBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(mapped) % kHugePageBytes;
  bytes_ = {static_cast<char*>(mapped) + lead, Unmap{kept}};
  if (lead > 0) munmap(mapped, lead);
  munmap(bytes_.get() + kept, kHugePageBytes - lead);
  madvise(bytes_.get(), size, MADV_HUGEPAGE);
}

void HugeBuffer::Unmap::operator()(char* bytes) const { munmap(bytes, size); }

HugeBufferPool::Lease HugeBufferPool::TryTake() {
  const MutexLock lock(mutex_);
  if (free_.empty()) {
    if (unmade_ == 0) return {nullptr, {this}};
    --unmade_;
    free_.push_back(std::make_unique<HugeBuffer>(kHugePageBytes));
  }
  Lease loan(free_.back().release(),
             {this});  // The latest, which is likeliest to be in the CPU's cache.
  free_.pop_back();
  return loan;
}

void HugeBufferPool::GiveBack::operator()(HugeBuffer* buffer) const {
  const MutexLock lock(owner->mutex_);
  owner->free_.emplace_back(buffer);
}

}  // namespace warmset
