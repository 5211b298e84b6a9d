#pragma once

// The node affinity that warmset adds to a pod.

#include <map>
#include <string>
#include <vector>

#include "csi/kube/objects.h"

namespace warmset::kube {

// The datasets of one pod, and how much each counts in its placement.
struct WarmthWeights {
  void Add(const std::string& dataset_id, const Claim& claim);

  std::map<std::string, double> bytes_by_label;
};

// Adds one preferred term for each step of each warmth label that the pod lacks. A node matches one
// more term per step, so its score is proportional to the bytes that it caches.
void PreferWarmNodes(const WarmthWeights& weights, Json& pod);

// Keeps the pod off these nodes. Naming the cold nodes, and not the warm ones, leaves it free to
// run on a node that an autoscaler adds. It matches on host names and not on a warmth label,
// because a restarted kubelet checks the affinity again, and would kill the pod if the label had
// changed.
void ExcludeHosts(const std::vector<std::string>& host_names, Json& pod);

// For an update of a pod. `kubectl apply` replaces each list of terms with the one in the user's
// file, which the API server would refuse as a change. If a list is the stored one without
// warmset's additions, this puts them back.
void RestoreAddedTerms(const Json& stored, Json& pod);

}  // namespace warmset::kube
