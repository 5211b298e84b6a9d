#pragma once

#include <cstdint>

#include "base/clock.h"
#include "base/mutex.h"

namespace warmset::fetch {

// A token bucket. It starts empty, so the total taken never exceeds the rate times the elapsed
// time. Safe to call from many threads.
class Throttle {
 public:
  explicit Throttle(Clock& clock) : clock_(clock), filled_at_(clock.Now()) {}

  // 0 means no limit, and is the default.
  void SetRate(std::uint64_t bytes_per_second);

  // Takes `bytes` and returns zero, or takes nothing and returns how long to wait before retrying.
  absl::Duration Take(std::uint64_t bytes);

  // The bucket's capacity. Take may accumulate this much in addition to the bytes that it requests.
  std::uint64_t BurstBytes() const;

 private:
  Clock& clock_;
  mutable Mutex mutex_;
  std::uint64_t rate_ ABSL_GUARDED_BY(mutex_) = 0;
  double tokens_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time filled_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::fetch
