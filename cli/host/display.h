#pragma once

#include <string>

#include "absl/time/time.h"
#include "proto/node.pb.h"

namespace warmset::cli {

// For a report of one volume.
std::string StatusAsText(const node::NodeReport& report);
std::string StatusAsJson(const node::NodeReport& report);

// One line. The rate is that of the `elapsed` time since `first`.
std::string ProgressBar(const node::PrewarmProgress& first, const node::PrewarmProgress& now,
                        absl::Duration elapsed);

}  // namespace warmset::cli
