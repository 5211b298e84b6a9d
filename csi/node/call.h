#pragma once

#include <algorithm>
#include <functional>
#include <stop_token>

#include "absl/time/time.h"
#include "base/clock.h"

namespace warmset::csi {

// For how long kubelet still wants the answer to a call.
struct Call {
  absl::Time deadline = absl::InfiniteFuture();  // On Clock::Real.
  std::function<bool()> cancelled = [] { return false; };
  std::stop_token stop;  // The plugin is closing.

  absl::Duration Left() const { return deadline - Clock::Real().Now(); }
  bool Expired() const {
    return stop.stop_requested() || cancelled() || Left() <= absl::Duration();
  }

  // The same call, given up after `limit` at the latest.
  Call Within(absl::Duration limit) const {
    return {std::min(deadline, Clock::Real().Now() + limit), cancelled, stop};
  }
};

}  // namespace warmset::csi
