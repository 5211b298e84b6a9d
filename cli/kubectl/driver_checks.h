#pragma once

// The doctor's checks of warmset itself, and of the nodes that it runs on.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/kubectl/cluster_view.h"
#include "cli/kubectl/finding.h"

namespace warmset::kubectl {

// True also if the user cannot tell.
bool IsInstalled(const ClusterView& cluster);

std::vector<Finding> DiagnoseInstallation(const ClusterView& cluster);

// `in_use`: a pod with a warmset volume is on the node.
std::vector<Finding> DiagnoseNode(const ClusterView& cluster, const std::string& name, bool in_use);

// Why no pod of `component` is ready on `node`, or on any node if `node` is empty. Returns nullopt
// if one is ready, or if warmset's pods could not be listed.
std::optional<std::string> WhyNotReady(const ClusterView& cluster, std::string_view component,
                                       std::string_view node = "");

Finding DiskFault(const std::string& node, const std::string& fault);

}  // namespace warmset::kubectl
