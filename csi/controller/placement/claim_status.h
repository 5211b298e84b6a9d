#pragma once

#include <string>

#include "base/reason.h"
#include "csi/controller/placement/plan.h"
#include "csi/kube/state.h"

namespace warmset::csi {

// The desired values of a claim's status annotations.
struct ClaimStatus {
  static ClaimStatus Of(const ClaimState& claim, const ClusterSnapshot& snapshot, const Plan& plan);

  kube::State state = kube::State::kCold;
  std::string message;  // Has no progress counts, so that it does not change at every report.
  Reason reason = Reason::kNone;  // Set for kFailed and kPartial. Repeated in `detail`.
  std::string detail;             // A kube::StatusDetail, as JSON.
};

// For a copy in the state FAILED or NO_ROOM: why it is incomplete, and how to fix that.
std::string IncompleteCopyMessage(const ClaimState& claim, const Host& host,
                                  const node::WarmReport& progress);

// The host's offline disks and their errors, as one line of bounded length. Empty if there are
// none.
std::string DiskFaults(const Host& host);

}  // namespace warmset::csi
