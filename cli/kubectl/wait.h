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
  // Reads the claim anew, in at most that time. NotFound and PermissionDenied end the wait; the
  // API may be away for a while without doing so.
  std::function<absl::StatusOr<ClaimView>(absl::Duration)> read;
  std::function<void(const ClaimView&)> show;
};

// Keeps `claim` up to date until there is an outcome. Its state must not be older than the request.
//   Aborted: it was deleted, or its prewarm was called off.
absl::StatusOr<Outcome> WaitForClaim(const WaitOptions& options, Clock& clock, ClaimView& claim);

}  // namespace warmset::kubectl
