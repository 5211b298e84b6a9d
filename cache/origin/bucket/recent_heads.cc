#include "cache/origin/bucket/recent_heads.h"

#include <algorithm>

namespace warmset::origin {

RecentHeads::Result RecentHeads::Fetch(const std::string& key,
                                       const std::function<Result()>& request) {
  std::uint64_t number = 0;
  {
    const MutexLock lock(mutex_);
    number = ++lookups_;
    latest_[key] = {.number = number};
    if (latest_.size() > kMaxKeys) {
      std::erase_if(latest_,
                    [&](const auto& one) { return one.second.number + kMaxKeys / 2 < number; });
    }
  }
  const absl::Time began = clock_.Now();
  Result head = request();
  const absl::Time replied = clock_.Now();
  const MutexLock lock(mutex_);
  const auto found = latest_.find(key);
  if (head.ok()) fastest_ = std::min(fastest_, replied - began);
  if (head.ok() && found != latest_.end() && found->second.number == number)
    found->second = {number, *head, replied};
  return head;
}

std::optional<ObjectHead> RecentHeads::Take(const std::string& key, const Attempt& attempt) {
  const MutexLock lock(mutex_);
  auto taken = latest_.extract(key);
  if (!taken || attempt.repeated) return std::nullopt;
  Lookup& lookup = taken.mapped();
  const absl::Duration age = clock_.Now() - lookup.replied;
  const bool is_current = age < kMaxAge && (attempt.just_looked_up || age < fastest_);
  return is_current ? std::move(lookup.head) : std::nullopt;
}

void RecentHeads::Forget(const std::string& key) {
  const MutexLock lock(mutex_);
  latest_.erase(key);
}

}  // namespace warmset::origin
