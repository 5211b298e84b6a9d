#include "cache/fetch/memory.h"

#include <string>

namespace warmset::fetch {
namespace {

// With the records that go with it, or a million tiny files would count for nothing.
std::size_t CostOf(std::size_t size) { return size + 1024; }

}  // namespace

Memory::Memory(std::size_t budget_bytes)
    : spare_budget_(budget_bytes / 3), buffer_budget_(budget_bytes - spare_budget_) {}

std::optional<Memory::Buffer> Memory::Allocate(const std::string& user, std::size_t size,
                                               bool urgent, const std::stop_token& stop) {
  const std::size_t cost = CostOf(size);
  {
    const std::stop_callback wake(stop, [&] { Release(user, 0); });
    const std::size_t room = urgent ? buffer_budget_ : buffer_budget_ / 4 * 3;
    const MutexLock lock(mutex_);
    while (buffer_bytes_ > 0 && buffer_bytes_ + cost + held_[user] / 2 > room) {
      if (stop.stop_requested()) return std::nullopt;
      released_.Wait(mutex_);
    }
    buffer_bytes_ += cost;
    held_[user] += cost;
  }
  const std::shared_ptr<char[]> bytes(new char[size], [this, user, cost](const char* allocated) {
    delete[] allocated;
    Release(user, cost);
  });
  return Buffer{bytes, {bytes.get(), size}};
}

void Memory::Release(const std::string& user, std::size_t cost) {
  const MutexLock lock(mutex_);
  buffer_bytes_ -= cost;
  held_[user] -= cost;
  if (held_[user] == 0) held_.erase(user);
  released_.NotifyAll();
}

void Memory::KeepSpare(const store::BlockKey& key, std::span<const char> block) {
  // A copy, since the block is a slice that would keep a whole buffer from the budget.
  const auto copy = std::make_shared<const std::string>(block.data(), block.size());
  const MutexLock lock(mutex_);
  if (!spares_.emplace(key, store::SharedBytes{copy, *copy}).second) return;
  spare_order_.push_back(key);
  spare_bytes_ += CostOf(block.size());
  while (spare_bytes_ > spare_budget_) {
    spare_bytes_ -= CostOf(spares_.extract(spare_order_.front()).mapped().bytes.size());
    spare_order_.pop_front();
  }
}

std::optional<store::SharedBytes> Memory::FindSpare(const store::BlockKey& key) const {
  const MutexLock lock(mutex_);
  const auto spare = spares_.find(key);
  if (spare == spares_.end()) return std::nullopt;
  return spare->second;
}

}  // namespace warmset::fetch
