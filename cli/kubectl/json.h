#pragma once

// What the commands print for scripts. Fields are only ever added, and what is not known is null.

#include <string>
#include <vector>

#include "cli/kubectl/doctor.h"

namespace warmset::kubectl {

std::string OverviewAsJson(const ClusterView& cluster);
std::string ClaimAsJson(const ClusterView& cluster, const ClaimView& claim);
std::string ReportAsJson(const ClusterView& cluster, const std::vector<Finding>& findings);

}  // namespace warmset::kubectl
