#pragma once

#include <algorithm>
#include <functional>
#include <stop_token>

#include "absl/time/time.h"
#include "base/clock.h"

namespace warmset::csi {

// The deadline and cancellation state of a call from kubelet.
struct Call {
  absl::Time deadline = absl::InfiniteFuture();  // On Clock::Real.
  std::function<bool()> cancelled = [] { return false; };
  std::stop_token stop;  // Requested when the plugin shuts down.

  absl::Duration Left() const { return deadline - Clock::Real().Now(); }
  bool Expired() const {
    return stop.stop_requested() || cancelled() || Left() <= absl::Duration();
  }

  // The same call, with a deadline of at most `timeout` from now.
  Call Within(absl::Duration timeout) const {
    return {std::min(deadline, Clock::Real().Now() + timeout), cancelled, stop};
  }
};

}  // namespace warmset::csi
