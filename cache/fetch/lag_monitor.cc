#include "cache/fetch/lag_monitor.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

namespace warmset::fetch {
namespace {

constexpr int kMinSamples = 8;
constexpr int kAveragedSamples = 32;
constexpr int kLagFactor = 4;
constexpr absl::Duration kMinLag = absl::Milliseconds(200);
// Small requests are many and their times vary more, and no stream waits for them.
constexpr std::size_t kSmallStepBytes = 1 << 20;
constexpr absl::Duration kMinSmallLag = absl::Seconds(1);
// A late range holds up no other range of a prewarm, and the origin may charge for repeated bytes.
// This is well under a peer's timeout, because a peer does not say when its reader starts to wait.
constexpr absl::Duration kMinPrewarmLag = absl::Seconds(5);
constexpr absl::Duration kCheckInterval = absl::Milliseconds(50);

// An origin whose times vary widely gets at most this many more requests.
constexpr double kCancelsPerTransfer = 0.05;
constexpr double kMaxCancelsAtOnce = 16;

}  // namespace

LagMonitor::Transfer::Transfer(LagMonitor& monitor, const std::atomic<Priority>& priority,
                               bool cancellable, const std::stop_token& stop)
    : monitor_(monitor),
      priority_(priority),
      cancellable_(cancellable),
      forward_stop_(stop, [this] { stop_.request_stop(); }) {
  const MutexLock lock(monitor_.mutex_);
  place_ = monitor_.transfers_.insert(monitor_.transfers_.end(), this);
  monitor_.cancels_left_ =
      std::min(monitor_.cancels_left_ + kCancelsPerTransfer, kMaxCancelsAtOnce);
  if (monitor_.run_timer_ && monitor_.cancels_left_ >= 1 &&
      !std::exchange(monitor_.timer_running_, true)) {
    monitor_.threads_.Spawn(std::bind_front(&LagMonitor::RunTimer, &monitor_));
  }
}

LagMonitor::Transfer::~Transfer() {
  const MutexLock lock(monitor_.mutex_);
  monitor_.transfers_.erase(place_);
}

void LagMonitor::Transfer::BeginStep(std::size_t bytes) {
  const std::size_t size = std::min<std::size_t>(std::bit_width((bytes - 1) >> 16), kSizes - 1);
  const MutexLock lock(monitor_.mutex_);
  step_kind_ = size + (std::exchange(first_step_, false) ? kSizes : 0);
  min_lag_ = bytes < kSmallStepBytes ? kMinSmallLag : kMinLag;
  step_began_ = monitor_.clock_.Now();
}

void LagMonitor::Transfer::EndStep() {
  const MutexLock lock(monitor_.mutex_);
  const absl::Time began = std::exchange(step_began_, absl::InfiniteFuture());
  monitor_.newest_finished_ = std::max(monitor_.newest_finished_, began);
  Usual& usual = monitor_.usual_[step_kind_];
  usual.samples = std::min(usual.samples + 1, kAveragedSamples);
  usual.time += (monitor_.clock_.Now() - began - usual.time) / usual.samples;
}

void LagMonitor::CancelLagging() {
  std::vector<std::stop_source> lagging;
  {
    const MutexLock lock(mutex_);
    const absl::Time now = clock_.Now();
    for (const Transfer* transfer : transfers_) {
      const Usual& usual = usual_[transfer->step_kind_];
      const absl::Duration min_lag =
          transfer->priority_ == Priority::kPrewarm ? kMinPrewarmLag : transfer->min_lag_;
      if (cancels_left_ >= 1 && transfer->cancellable_ && !transfer->stop_.stop_requested() &&
          usual.samples >= kMinSamples && transfer->step_began_ < newest_finished_ &&
          now - transfer->step_began_ > std::max(kLagFactor * usual.time, min_lag)) {
        --cancels_left_;
        lagging.push_back(transfer->stop_);
      }
    }
  }
  for (std::stop_source& stop : lagging) stop.request_stop();
}

void LagMonitor::RunTimer(const std::stop_token& stop) {
  while (clock_.SleepFor(kCheckInterval, stop)) {
    CancelLagging();
    const MutexLock lock(mutex_);
    timer_running_ = !transfers_.empty();
    if (!timer_running_) return;
  }
}

}  // namespace warmset::fetch
