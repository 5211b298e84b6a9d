#pragma once

// What the commands print for people. All of it is safe for a terminal.

#include <string>
#include <vector>

#include "cli/kubectl/doctor.h"

namespace warmset::kubectl {

// A table of warmset's claims, and one of the nodes.
std::string Overview(const ClusterView& cluster);

// All that is known of one claim.
std::string ClaimDetails(const ClusterView& cluster, const ClaimView& claim);

std::string Report(const ClusterView& cluster, const std::vector<Finding>& findings);

// One line, with no end: the state and its message.
std::string Summary(const ClaimView& claim);

// The same, but while data is loading a bar, with the rate and the time left.
std::string Progress(const ClaimView& claim);

// Without any password or query that somebody has put in it.
std::string SourceOf(const ClaimView& claim);

}  // namespace warmset::kubectl
