#pragma once

// What the commands print for people. All of it is safe for a terminal.

#include <string>
#include <vector>

#include "cli/kubectl/doctor.h"

namespace warmset::kubectl {

// A table of warmset's claims, and one of the nodes.
std::string Overview(const ClusterView& cluster);

// Everything that is known about one claim.
std::string ClaimDetails(const ClusterView& cluster, const ClaimView& claim);

std::string Report(const ClusterView& cluster, const std::vector<Finding>& findings);

// The state and its message, on one line with no newline.
std::string Summary(const ClaimView& claim);

// Like Summary, but while data is loading returns a progress bar with throughput and time left.
std::string Progress(const ClaimView& claim);

// Such as "9 MiB in 2 files on a, b, waiting for up to 5m; stalled on b". Pass it through
// Printable.
std::string UnsentSummary(const kube::StatusDetail::Unsent& unsent, absl::Time now);

// The claim's source, or "(not valid)". Never shows a password or a query in the URL.
std::string SourceOf(const ClaimView& claim);

}  // namespace warmset::kubectl
