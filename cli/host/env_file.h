#pragma once

// A file of environment variables. It passes credentials to a mount that has no environment of its
// own, such as one in /etc/fstab.

#include <map>
#include <string>
#include <string_view>

#include "base/status.h"

namespace warmset::cli {

// Parses lines of NAME=value, and comments. `export` before a name and quotes around a value are
// dropped; nothing is expanded. InvalidArgument gives the line number, but never the line's text.
absl::StatusOr<std::map<std::string, std::string>> ParseEnvFile(std::string_view text);

// Sets the file's variables. No other thread may be using the environment.
absl::Status LoadEnvFile(const std::string& path);

}  // namespace warmset::cli
