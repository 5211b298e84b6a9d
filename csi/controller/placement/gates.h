#pragma once

#include <optional>
#include <string>
#include <vector>

#include "csi/controller/placement/plan.h"

namespace warmset::csi {

// The end of a pod's wait.
struct Release {
  std::vector<std::string> host_names;  // If there are any, it may run only there.
  std::string warning;                  // If it goes without its data, why.
};

// Nothing while the pod is to wait on. It waits for every copy that is being made on a node that it
// could run on, so that the pods of one job start together, and with the same choice of nodes.
std::optional<Release> ReleaseOf(const PendingPod& waiting, const ClusterSnapshot& survey,
                                 const Plan& plan, absl::Time now);

}  // namespace warmset::csi
