#pragma once

#include <functional>

#include "base/clock.h"
#include "cli/kubectl/object_views.h"

namespace warmset::kubectl {

enum class Goal {
  kWarm,   // Or Listed, if that is all that was asked for.
  kEmpty,  // No node holds any of it.
};

enum class Outcome { kReached, kFailed, kTimedOut };

struct WaitOptions {
  Goal goal = Goal::kWarm;
  absl::Duration timeout;
  // Reads the claim, within the given timeout. NotFound and PermissionDenied end the wait. Other
  // errors are retried, since the API server may be unreachable for a while.
  std::function<absl::StatusOr<ClaimView>(absl::Duration)> read;
  std::function<void(const ClaimView&)> show;
};

// Polls and updates `claim` until there is an outcome. The initial state of `claim` must not be
// older than the request that is waited for.
//   Aborted: the claim was deleted, or its prewarm was cancelled.
absl::StatusOr<Outcome> WaitForClaim(const WaitOptions& options, Clock& clock, ClaimView& claim);

}  // namespace warmset::kubectl
