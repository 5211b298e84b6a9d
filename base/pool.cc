#include "base/pool.h"

#include <utility>

namespace warmset {

Pool::Lease Pool::Take(const std::string& user, std::size_t bytes, bool urgent,
                       const std::stop_token& stop) {
  const std::stop_callback wake(stop, [&] { Release(user, 0); });
  const MutexLock lock(mutex_);
  while (!HasRoom(user, bytes, urgent)) {
    if (stop.stop_requested()) return nullptr;
    released_.Wait(mutex_);
  }
  return Grant(user, bytes);
}

std::optional<Pool::Buffer> Pool::Allocate(const std::string& user, std::size_t size, bool urgent,
                                           const std::stop_token& stop) {
  const bool large = size > kHugePageBytes / 2;
  const std::size_t rounded_size = large ? RoundUpToHugePages(size) : size;
  Lease lease = Take(user, CostOfBuffer(rounded_size), urgent, stop);
  if (!lease) return std::nullopt;
  if (!large) {
    const std::shared_ptr<char[]> bytes(
        new char[size], [lease = std::move(lease)](const char* allocated) { delete[] allocated; });
    return Buffer{bytes, {bytes.get(), size}};
  }
  const std::shared_ptr<HugeBuffer> buffer(
      new HugeBuffer(ReuseOrAllocate(rounded_size)),
      [this, rounded_size, lease = std::move(lease)](HugeBuffer* allocated) {
        const std::unique_ptr<HugeBuffer> owned(allocated);
        const MutexLock lock(mutex_);
        idle_buffers_.emplace(rounded_size, std::move(*owned));
        idle_bytes_ += rounded_size;
      });
  return Buffer{buffer, buffer->bytes().first(size)};
}

HugeBuffer Pool::ReuseOrAllocate(std::size_t size) {
  {
    const MutexLock lock(mutex_);
    if (auto found = idle_buffers_.extract(size)) {
      idle_bytes_ -= size;
      return std::move(found.mapped());
    }
    TrimIdleBuffers();
  }
  return HugeBuffer(size);
}

void Pool::TrimIdleBuffers() {
  while (!idle_buffers_.empty() &&
         (leased_bytes_ == 0 || leased_bytes_ + idle_bytes_ > capacity_bytes_)) {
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
  TrimIdleBuffers();
  released_.NotifyAll();
}

}  // namespace warmset
