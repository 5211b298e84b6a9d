#pragma once

#include <optional>
#include <string>
#include <vector>

#include "csi/controller/placement/plan.h"

namespace warmset::csi {

// The decision to remove a pod's scheduling gate.
struct GateRelease {
  std::vector<std::string> host_names;  // If not empty, the pod may run only on these hosts.
  std::string warning;                  // Set if the pod's data is not warm: the cause.
};

// Returns nullopt if the pod must keep waiting. A pod waits for every copy that is being loaded on
// a node that it could run on, so that the pods of one job start together, and with the same choice
// of nodes.
std::optional<GateRelease> DecideRelease(const PendingPod& pending, const ClusterSnapshot& snapshot,
                                         const Plan& plan, absl::Time now);

}  // namespace warmset::csi
