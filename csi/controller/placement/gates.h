#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "csi/controller/placement/plan.h"

namespace warmset::csi {

// The decision to remove a pod's scheduling gate.
struct GateRelease {
  std::set<std::string>
      warm_nodes;       // If not empty, the pod must stay off the cluster's other nodes.
  std::string warning;  // Set if the pod's data is not warm: the cause.
};

// Returns nullopt if the pod must keep waiting. A pod waits for every copy that is being loaded on
// a node that it could run on, so that the pods of one job start together, and with the same choice
// of nodes.
std::optional<GateRelease> DecideRelease(const PendingPod& pending, const ClusterSnapshot& snapshot,
                                         const Plan& plan, absl::Time now);

// The host names of the nodes that a release rules out, among those that might ever run the pod.
std::vector<std::string> ExcludedHosts(const kube::Pod& pod, const GateRelease& release,
                                       const ClusterSnapshot& snapshot);

// Checks that a pod is restricted only to nodes of which one can take it now. A restriction can
// never be lifted, and the plan does not know the pods that are running. Use one for each snapshot.
class WarmNodeFit {
 public:
  WarmNodeFit(kube::Api& api, const ClusterSnapshot& snapshot, const Plan& plan)
      : api_(api), snapshot_(snapshot), plan_(plan) {}

  // Counts the pod against one of `release.warm_nodes`. If none has the resources for it, returns a
  // release with no restriction instead.
  absl::StatusOr<GateRelease> Confirm(const kube::Pod& pod, GateRelease release);

 private:
  absl::StatusOr<kube::Resources*> TakenOn(const std::string& node_name);

  kube::Api& api_;
  const ClusterSnapshot& snapshot_;
  const Plan& plan_;
  std::map<std::string, kube::Resources> taken_;  // By node.
};

}  // namespace warmset::csi
