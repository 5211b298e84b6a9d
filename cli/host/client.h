#pragma once

// The commands that talk to a running `warmset mount`, given its directory.

#include <string>
#include <vector>

#include "base/status.h"

namespace warmset::cli {

absl::Status RunPrewarm(const std::string& directory, const std::vector<std::string>& globs);
absl::Status RunRefresh(const std::string& directory);
absl::Status RunSync(const std::string& directory);
absl::Status RunStatus(const std::string& directory, bool json);

}  // namespace warmset::cli
