#include "base/clock.h"

#include <chrono>

#include "absl/time/clock.h"
#include "base/fiber.h"

namespace warmset {
namespace {

class SteadyClock : public Clock {
 public:
  absl::Time Now() const override { return epoch_ + Uptime(); }

  bool SleepFor(absl::Duration duration, std::stop_token stop) override {
    Mutex mutex;
    FiberCondVar stopped;
    const std::stop_callback wake(stop, [&] {
      const MutexLock lock(mutex);
      stopped.NotifyOne();
    });
    const absl::Time end = Now() + duration;
    const MutexLock lock(mutex);
    while (!stop.stop_requested() && stopped.WaitFor(mutex, end - Now())) {
    }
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
