#pragma once

// The commands that talk to a running `warmset mount`, given its folder.

#include <string>
#include <vector>

#include "base/status.h"

namespace warmset::cli {

absl::Status RunPrewarm(const std::string& folder, const std::vector<std::string>& globs);
absl::Status RunRefresh(const std::string& folder);
absl::Status RunStatus(const std::string& folder, bool json);

}  // namespace warmset::cli
