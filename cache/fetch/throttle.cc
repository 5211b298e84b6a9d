#include "cache/fetch/throttle.h"

#include <algorithm>

namespace warmset::fetch {
namespace {

constexpr std::uint64_t kBurstsPerSecond = 4;

}  // namespace

void Throttle::SetRate(std::uint64_t bytes_per_second) {
  const MutexLock lock(mutex_);
  if (rate_ == 0) filled_at_ = clock_.Now();
  rate_ = bytes_per_second;
}

absl::Duration Throttle::Take(std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  if (rate_ == 0) return absl::ZeroDuration();
  const auto rate = static_cast<double>(rate_);
  const auto wanted = static_cast<double>(bytes);
  const absl::Time now = clock_.Now();
  tokens_ = std::min(tokens_ + rate * absl::ToDoubleSeconds(now - filled_at_),
                     wanted + rate / kBurstsPerSecond);
  filled_at_ = now;
  if (tokens_ < wanted) {
    return std::max(absl::Seconds((wanted - tokens_) / rate), absl::Milliseconds(1));
  }
  tokens_ -= wanted;
  return absl::ZeroDuration();
}

std::uint64_t Throttle::BurstBytes() const {
  const MutexLock lock(mutex_);
  return rate_ == 0 ? UINT64_MAX : rate_ / kBurstsPerSecond;
}

}  // namespace warmset::fetch
