#pragma once

// One line on standard error for each call, from any thread. Control characters are escaped, so
// that no file name can forge a line. Never log a secret, nor a message or map that may hold one.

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
