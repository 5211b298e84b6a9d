#pragma once

#include <string>

#include "absl/time/time.h"
#include "proto/node.pb.h"

namespace warmset::cli {

// `report` must contain exactly one volume.
std::string StatusAsText(const node::NodeReport& report);
std::string StatusAsJson(const node::NodeReport& report);

// Returns one line. The throughput is the average over the `elapsed` time since `first`.
std::string ProgressBar(const node::PrewarmProgress& first, const node::PrewarmProgress& now,
                        absl::Duration elapsed);

}  // namespace warmset::cli
