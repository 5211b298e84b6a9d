#pragma once

// What the commands print for scripts. Fields are only ever added, and what is not known is null.

#include <string>
#include <vector>

#include "cli/kubectl/doctor.h"

namespace warmset::kubectl {

std::string OverviewAsJson(const ClusterView& scene);
std::string ClaimAsJson(const ClusterView& scene, const ClaimView& claim);
std::string ReportAsJson(const ClusterView& scene, const std::vector<Finding>& findings);

}  // namespace warmset::kubectl
