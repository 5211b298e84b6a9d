#pragma once

// Diagnoses why a pod is slow or pending. docs/troubleshooting.md lists the findings.

#include <string_view>
#include <vector>

#include "cli/kubectl/cluster_view.h"
#include "cli/kubectl/finding.h"

namespace warmset::kubectl {

// Returns problems first, then notes. A finding that several objects share appears once. `target`
// is "pod/NAME", "pvc/NAME", a bare name of either kind, or empty for everything in `cluster`.
//   NotFound: `target` is neither a pod nor a warmset claim.
absl::StatusOr<std::vector<Finding>> Diagnose(const ClusterView& cluster, std::string_view target);

}  // namespace warmset::kubectl
