#include "cli/kubectl/wait.h"

#include <algorithm>

namespace warmset::kubectl {
namespace {

using kube::State;

constexpr absl::Duration kClaimPollInterval = absl::Seconds(1);
constexpr absl::Duration kMinReadTimeout = absl::Seconds(5);
constexpr absl::Duration kMaxReadTimeout = absl::Minutes(1);

std::optional<Outcome> OutcomeOf(const ClaimView& claim, Goal goal) {
  if (claim.state.empty()) return std::nullopt;
  if (claim.Is(State::kFailed)) return Outcome::kFailed;
  if (goal == Goal::kEmpty) {
    return claim.detail.nodes == 0 ? std::optional(Outcome::kReached) : std::nullopt;
  }
  if (claim.Is(State::kWarm) || claim.Is(State::kListed)) return Outcome::kReached;
  // Until an expansion completes, Partial refers to the old size.
  if (claim.Is(State::kPartial) && !claim.expanding) return Outcome::kFailed;
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Outcome> WaitForClaim(const WaitOptions& options, Clock& clock, ClaimView& claim) {
  const absl::Time deadline = clock.Now() + options.timeout;
  for (absl::Status read_status;;) {
    if (options.goal == Goal::kWarm && claim.Is(State::kCold)) {
      return Error(Code::kAborted, "somebody has called the prewarm off");
    }
    if (const std::optional<Outcome> outcome = OutcomeOf(claim, options.goal)) return *outcome;
    if (clock.Now() >= deadline) {
      RETURN_IF_ERROR(Annotate(read_status, "the time is up, and the claim cannot be read"));
      return Outcome::kTimedOut;
    }
    options.show(claim);
    clock.SleepFor(std::min(kClaimPollInterval, deadline - clock.Now()), {});

    absl::StatusOr<ClaimView> read =
        options.read(std::clamp(deadline - clock.Now(), kMinReadTimeout, kMaxReadTimeout));
    read_status = read.status();
    if (absl::IsPermissionDenied(read_status)) return read_status;
    if (absl::IsNotFound(read_status) ||
        (read.ok() && (read->deleting || read->ref.uid != claim.ref.uid))) {
      return Error(Code::kAborted, "somebody has deleted the claim");
    }
    if (read.ok()) claim = *std::move(read);
  }
}

}  // namespace warmset::kubectl
