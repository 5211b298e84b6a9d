#include "base/backoff.h"

#include <algorithm>
#include <random>

namespace warmset {

absl::Duration Backoff::Next() {
  thread_local std::minstd_rand random{std::random_device()()};
  const absl::Duration delay = next_ * std::uniform_real_distribution(0.5, 1.0)(random);
  next_ = std::min(next_ * 2, max_);
  return delay;
}

}  // namespace warmset
