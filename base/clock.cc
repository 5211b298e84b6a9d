#include "base/clock.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "absl/time/clock.h"

namespace warmset {
namespace {

class SteadyClock : public Clock {
 public:
  absl::Time Now() const override { return epoch_ + Uptime(); }

  bool SleepFor(absl::Duration duration, std::stop_token stop) override {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    const auto limit = absl::ToChronoNanoseconds(std::min(duration, absl::Hours(24 * 365)));
    std::condition_variable_any().wait_for(lock, stop, limit, [] { return false; });
    return !stop.stop_requested();
  }

 private:
  static absl::Duration Uptime() {
    return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
  }

  const absl::Time epoch_ = absl::Now() - Uptime();
};

}  // namespace

Clock& Clock::Real() {
  static Clock& clock = *new SteadyClock;
  return clock;
}

}  // namespace warmset
