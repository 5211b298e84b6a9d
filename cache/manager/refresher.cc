#include "cache/manager/refresher.h"

#include "absl/time/clock.h"
#include "base/backoff.h"

namespace warmset::manager {
namespace {

// Schedules use the wall clock, which may be stepped while we sleep.
constexpr absl::Duration kMaxSleep = absl::Minutes(1);

}  // namespace

Refresher::Refresher(index::Index& index, index::Lister& lister, std::string handled,
                     std::function<void(const std::string&)> save)
    : index_(index), lister_(lister), save_(std::move(save)), handled_(std::move(handled)) {
  threads_.Spawn([this](const std::stop_token& stop) { Run(stop); });
}

void Refresher::Set(const RefreshPolicy& policy, const std::string& refresh_now) {
  const MutexLock lock(mutex_);
  policy_ = policy;
  requested_ = refresh_now;
  changed_.NotifyAll();
}

std::optional<absl::Status> Refresher::Pending(const std::string& refresh_now) const {
  const MutexLock lock(mutex_);
  if (refresh_now.empty() || refresh_now == handled_) return std::nullopt;
  return refresh_now == tried_ ? error_ : absl::OkStatus();
}

void Refresher::Run(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] {
    const MutexLock lock(mutex_);
    changed_.NotifyAll();
  });
  Backoff backoff(absl::Seconds(1), absl::Minutes(1));
  for (absl::Time not_before = absl::InfinitePast();;) {
    const std::string requested = AwaitDue(not_before, stop);
    if (stop.stop_requested()) return;
    const absl::Status status = lister_.Refresh(absl::InfiniteDuration(), stop);
    if (status.ok()) {
      backoff.Reset();
      if (!requested.empty()) save_(requested);
    }
    not_before = status.ok() ? absl::InfinitePast() : absl::Now() + backoff.Next();

    const MutexLock lock(mutex_);
    tried_ = requested;
    error_ = status;
    if (status.ok() && !requested.empty()) handled_ = requested;
  }
}

std::string Refresher::AwaitDue(absl::Time not_before, const std::stop_token& stop) {
  const MutexLock lock(mutex_);
  while (!stop.stop_requested()) {
    const index::State state = index_.GetState().value_or(index::State());
    const absl::Time now = absl::Now();
    absl::Time due = std::max(policy_.Next(state.listed ? state.listed_at : now), not_before);
    if (!requested_.empty() && requested_ != handled_)
      due = requested_ == tried_ ? not_before : now;
    if (due <= now) break;
    changed_.WaitFor(mutex_, std::min(due - now, kMaxSleep));
  }
  return requested_;
}

}  // namespace warmset::manager
