#pragma once

// What the commands print for scripts. Fields are only ever added, and what is not known is null.

#include <string>
#include <vector>

#include "cli/kubectl/doctor.h"

namespace warmset::kubectl {

std::string OverviewAsJson(const Scene& scene);
std::string ClaimAsJson(const Scene& scene, const Claim& claim);
std::string ReportAsJson(const Scene& scene, const std::vector<Finding>& findings);

}  // namespace warmset::kubectl
