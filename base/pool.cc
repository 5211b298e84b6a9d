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
  const std::size_t whole = large ? RoundUpToHugePages(size) : size;
  Lease lease = Take(user, CostOfBuffer(whole), urgent, stop);
  if (!lease) return std::nullopt;
  if (!large) {
    const std::shared_ptr<char[]> bytes(
        new char[size], [lease = std::move(lease)](const char* allocated) { delete[] allocated; });
    return Buffer{bytes, {bytes.get(), size}};
  }
  const std::shared_ptr<HugeBuffer> buffer(
      new HugeBuffer(Reuse(whole)), [this, whole, lease = std::move(lease)](HugeBuffer* allocated) {
        const std::unique_ptr<HugeBuffer> owned(allocated);
        const MutexLock lock(mutex_);
        used_.emplace(whole, std::move(*owned));
        used_bytes_ += whole;
      });
  return Buffer{buffer, buffer->bytes().first(size)};
}

HugeBuffer Pool::Reuse(std::size_t size) {
  {
    const MutexLock lock(mutex_);
    if (auto found = used_.extract(size)) {
      used_bytes_ -= size;
      return std::move(found.mapped());
    }
    Trim();
  }
  return HugeBuffer(size);
}

void Pool::Trim() {
  while (!used_.empty() && (taken_ == 0 || taken_ + used_bytes_ > bytes_)) {
    used_bytes_ -= used_.extract(used_.begin()).key();
  }
}

Pool::Lease Pool::TryTake(const std::string& user, std::size_t bytes) {
  const MutexLock lock(mutex_);
  return HasRoom(user, bytes, /*urgent=*/false) ? Grant(user, bytes) : nullptr;
}

bool Pool::HasRoom(const std::string& user, std::size_t cost, bool urgent) const {
  const auto own = held_.find(user);
  const std::size_t held = own == held_.end() ? 0 : own->second;
  return taken_ == 0 || taken_ + cost + held / 2 <= (urgent ? bytes_ : bytes_ / 4 * 3);
}

Pool::Lease Pool::Grant(const std::string& user, std::size_t cost) {
  taken_ += cost;
  held_[user] += cost;
  return {this, [this, user, cost](const void*) { Release(user, cost); }};
}

void Pool::Release(const std::string& user, std::size_t cost) {
  const MutexLock lock(mutex_);
  taken_ -= cost;
  held_[user] -= cost;
  if (held_[user] == 0) held_.erase(user);
  Trim();
  released_.NotifyAll();
}

}  // namespace warmset
