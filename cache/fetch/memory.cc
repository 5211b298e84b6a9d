#include "cache/fetch/memory.h"

#include <string>

namespace warmset::fetch {

void OverflowCache::Keep(const store::BlockKey& key, std::span<const char> block) {
  // Copy the block, since a reference would keep its whole buffer from returning to the pool.
  const auto copy = std::make_shared<const std::string>(block.data(), block.size());
  const MutexLock lock(mutex_);
  if (!blocks_.emplace(key, store::SharedBytes{copy, *copy}).second) return;
  order_.push_back(key);
  bytes_ += CostOfBuffer(block.size());
  while (bytes_ > max_bytes_) {
    bytes_ -= CostOfBuffer(blocks_.extract(order_.front()).mapped().bytes.size());
    order_.pop_front();
  }
}

std::optional<store::SharedBytes> OverflowCache::Find(const store::BlockKey& key) const {
  const MutexLock lock(mutex_);
  const auto found = blocks_.find(key);
  if (found == blocks_.end()) return std::nullopt;
  return found->second;
}

}  // namespace warmset::fetch
