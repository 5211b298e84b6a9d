#pragma once

// A file of variables. It is how keys reach a mount that has no environment to take them from.

#include <map>
#include <string>
#include <string_view>

#include "base/status.h"

namespace warmset::cli {

// Lines of NAME=value, and comments. `export` before a name and quotes around a value are dropped;
// nothing is expanded. InvalidArgument names the line, and repeats none of it.
absl::StatusOr<std::map<std::string, std::string>> ParseEnvFile(std::string_view text);

// Sets the file's variables. No other thread may be using the environment.
absl::Status LoadEnvFile(const std::string& path);

}  // namespace warmset::cli
