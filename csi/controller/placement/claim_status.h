#pragma once

#include <string>

#include "base/reason.h"
#include "csi/controller/placement/plan.h"
#include "csi/kube/state.h"

namespace warmset::csi {

// What a claim's status annotations should say.
struct ClaimStatus {
  static ClaimStatus Of(const ClaimState& subject, const ClusterSnapshot& survey, const Plan& plan);

  kube::State state = kube::State::kCold;
  std::string message;  // It has no running count, so that it changes only with the facts.
  Reason reason = Reason::kNone;  // Of kFailed and kPartial. It is in `detail` too.
  std::string detail;             // A kube::StatusDetail, as JSON.
};

// Why a copy that is FAILED or NO_ROOM is not whole, and what it would take.
std::string Shortfall(const ClaimState& subject, const Host& host,
                      const node::WarmReport& progress);

// Which of its disks are set aside, and why, in a line of bounded length. Empty if none is.
std::string DiskFaults(const Host& host);

}  // namespace warmset::csi
