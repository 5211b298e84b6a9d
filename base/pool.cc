#include "base/pool.h"

#include <utility>

namespace warmset {

Pool::Lease Pool::Take(const std::string& user, std::size_t bytes, bool urgent,
                       const std::stop_token& stop) {
  Waiter waiter{user, bytes, urgent};
  const std::stop_callback wake(stop, [&] {
    const MutexLock lock(mutex_);
    waiter.granted.NotifyOne();
  });
  const MutexLock lock(mutex_);
  if (HasRoom(user, bytes, urgent)) return Grant(user, bytes);
  const auto place = waiters_.insert(
      urgent ? std::ranges::find(waiters_, false, &Waiter::urgent) : waiters_.end(), &waiter);
  while (!waiter.lease && !stop.stop_requested()) waiter.granted.Wait(mutex_);
  if (!waiter.lease) waiters_.erase(place);
  return std::move(waiter.lease);
}

std::optional<Pool::Buffer> Pool::Allocate(const std::string& user, std::size_t size, bool urgent,
                                           const std::stop_token& stop) {
  const bool large = size > kHugePageBytes / 2;
  const std::size_t rounded_size = large ? RoundUpToHugePages(size) : size;
  Lease lease = Take(user, CostOfBuffer(rounded_size), urgent, stop);
  if (!lease) return std::nullopt;
  Buffer buffer;
  if (large) {
    const auto keep_for_reuse = [this, rounded_size](HugeBuffer* allocated) {
      const std::unique_ptr<HugeBuffer> owned(allocated);
      const MutexLock lock(mutex_);
      idle_buffers_.emplace(rounded_size, std::move(*owned));
      idle_bytes_ += rounded_size;
    };
    const std::shared_ptr<HugeBuffer> huge(new HugeBuffer(ReuseOrAllocate(rounded_size)),
                                           keep_for_reuse);
    buffer = {.bytes = huge->bytes().first(size), .memory = huge};
  } else {
    const auto bytes = std::make_shared_for_overwrite<char[]>(size);
    buffer = {.bytes = {bytes.get(), size}, .memory = bytes};
  }
  // The memory is released first, so that whoever gets the lease can reuse it.
  buffer.backing = std::make_shared<std::pair<Lease, Lease>>(std::move(lease), buffer.memory);
  return buffer;
}

HugeBuffer Pool::ReuseOrAllocate(std::size_t size) {
  {
    const MutexLock lock(mutex_);
    if (auto found = idle_buffers_.extract(size)) {
      idle_bytes_ -= size;
      return std::move(found.mapped());
    }
    TrimIdleBuffers(capacity_bytes_);
  }
  return HugeBuffer(size);
}

void Pool::Trim() {
  const MutexLock lock(mutex_);
  if (leased_bytes_ == 0) TrimIdleBuffers(0);
}

// `max_bytes` includes the leased bytes.
void Pool::TrimIdleBuffers(std::size_t max_bytes) {
  while (!idle_buffers_.empty() && leased_bytes_ + idle_bytes_ > max_bytes) {
    idle_bytes_ -= idle_buffers_.extract(idle_buffers_.begin()).key();
  }
}

Pool::Lease Pool::TryTake(const std::string& user, std::size_t bytes) {
  const MutexLock lock(mutex_);
  return HasRoom(user, bytes, /*urgent=*/false) ? Grant(user, bytes) : nullptr;
}

bool Pool::HasRoom(const std::string& user, std::size_t cost, bool urgent) const {
  const auto own = leased_by_user_.find(user);
  const std::size_t held = own == leased_by_user_.end() ? 0 : own->second;
  return leased_bytes_ == 0 ||
         leased_bytes_ + cost + held / 2 <= (urgent ? capacity_bytes_ : capacity_bytes_ / 4 * 3);
}

Pool::Lease Pool::Grant(const std::string& user, std::size_t cost) {
  leased_bytes_ += cost;
  leased_by_user_[user] += cost;
  return {this, [this, user, cost](const void*) { Release(user, cost); }};
}

void Pool::Release(const std::string& user, std::size_t cost) {
  const MutexLock lock(mutex_);
  leased_bytes_ -= cost;
  leased_by_user_[user] -= cost;
  if (leased_by_user_[user] == 0) leased_by_user_.erase(user);
  // Wakes only those that get their memory. Hundreds may be waiting for a disk.
  std::erase_if(waiters_, [this](Waiter* waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!HasRoom(waiter->user, waiter->bytes, waiter->urgent)) return false;
    waiter->lease = Grant(waiter->user, waiter->bytes);
    waiter->granted.NotifyOne();
    return true;
  });
  TrimIdleBuffers(capacity_bytes_);
}

}  // namespace warmset
