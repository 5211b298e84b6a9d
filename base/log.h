#pragma once

// Each call writes one line to standard error, and is safe from any thread. Control characters are
// escaped, so that a file name cannot forge a log line. Never log a secret, or a protobuf message
// or map that may contain one.

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace warmset {

void LogLine(std::string_view level, std::string_view text);

template <typename... Args>
void LogInfo(fmt::format_string<Args...> format, Args&&... args) {
  LogLine("info", fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void LogWarning(fmt::format_string<Args...> format, Args&&... args) {
  LogLine("warning", fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace warmset
