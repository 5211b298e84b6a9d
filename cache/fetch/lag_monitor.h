#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <list>
#include <optional>
#include <stop_token>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/threads.h"
#include "cache/fetch/concurrency_limiter.h"

namespace warmset::fetch {

// Times one origin's transfers, and cancels one that lags far behind the others, so that its range
// can be requested again on another connection. Safe to call from many threads.
//
// A transfer is a series of steps, each of which fills one buffer. The waits for memory between
// them are not timed. A step lags if it has taken several times as long as steps of its kind
// usually do, while a later one has finished. So an outage or a slow origin cancels nothing.
class LagMonitor {
 public:
  class Transfer {
   public:
    // A transfer that is not `cancellable` is only timed. `priority` may be raised meanwhile.
    Transfer(LagMonitor& monitor, const std::atomic<Priority>& priority, bool cancellable,
             const std::stop_token& stop);
    ~Transfer();
    Transfer(const Transfer&) = delete;
    Transfer& operator=(const Transfer&) = delete;

    // Requested if `stop` is, or if the transfer lags.
    std::stop_token stop() const { return stop_.get_token(); }

    void ForbidCancelling() { cancellable_ = false; }
    void BeginStep(std::size_t bytes);
    void EndStep();

   private:
    friend class LagMonitor;

    LagMonitor& monitor_;
    const std::atomic<Priority>& priority_;
    std::atomic<bool> cancellable_;
    std::stop_source stop_;
    const std::stop_callback<std::function<void()>> forward_stop_;

    // Guarded by the monitor's mutex.
    std::list<Transfer*>::iterator place_;
    absl::Time step_began_ = absl::InfiniteFuture();
    std::size_t step_kind_ = 0;
    absl::Duration min_lag_;
    bool first_step_ = true;
  };

  // Unless `run_timer`, the caller calls CancelLagging.
  explicit LagMonitor(Clock& clock, bool run_timer = true) : clock_(clock), run_timer_(run_timer) {}

  void CancelLagging();

 private:
  // Kinds of step: the first of a transfer or a later one, by doubling sizes from 64 KiB.
  static constexpr std::size_t kSizes = 9;

  struct Usual {
    absl::Duration time;
    int samples = 0;
  };

  void RunTimer(const std::stop_token& stop);

  Clock& clock_;
  const bool run_timer_;

  Mutex mutex_;
  std::list<Transfer*> transfers_ ABSL_GUARDED_BY(mutex_);
  std::array<Usual, 2 * kSizes> usual_ ABSL_GUARDED_BY(mutex_);
  // The latest start of a step that has finished.
  absl::Time newest_finished_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  double cancels_left_ ABSL_GUARDED_BY(mutex_) = 0;
  bool timer_running_ ABSL_GUARDED_BY(mutex_) = false;

  ThreadGroup threads_;
};

}  // namespace warmset::fetch
