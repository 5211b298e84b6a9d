#pragma once

#include <cstdint>

#include "base/clock.h"
#include "base/mutex.h"

namespace warmset::fetch {

// A token bucket that starts empty, so that at no time has more been taken than the rate allows.
// Safe to call from many threads.
class Throttle {
 public:
  explicit Throttle(Clock& clock) : clock_(clock), filled_at_(clock.Now()) {}

  // 0 for no limit, which is how it starts.
  void SetRate(std::uint64_t bytes_per_second);

  // Takes the bytes and returns zero, or says how long it is until they can be taken.
  absl::Duration Take(std::uint64_t bytes);

  // The most that it saves up, unless somebody is waiting for more.
  std::uint64_t BurstBytes() const;

 private:
  Clock& clock_;
  mutable Mutex mutex_;
  std::uint64_t rate_ ABSL_GUARDED_BY(mutex_) = 0;
  double credit_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time filled_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::fetch
