#pragma once

// An inline volume has no status, so doctor knows its faults only by Events. The controller records
// those on any one of the pods that share the volume.

#include <vector>

#include "cli/kubectl/cluster_view.h"
#include "cli/kubectl/finding.h"

namespace warmset::kubectl {

// What stands for the volume in functions that take a claim.
ClaimView AsClaim(const PodView& pod, const kube::InlineVolume& volume);

// The faults of a running pod's volume, on the pod's node.
std::vector<Finding> DiagnoseInlineVolume(const ClusterView& cluster, const PodView& pod,
                                          const kube::InlineVolume& volume);

}  // namespace warmset::kubectl
