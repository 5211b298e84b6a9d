#pragma once

// Making, passing on and annotating absl::Status.
//
// Debian's abseil has a string_view of its own, which std::string_view does not convert to. So
// text is built with {fmt}, and messages are read with Message().

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace warmset {

using Code = absl::StatusCode;

template <typename... Args>
absl::Status Error(Code code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

inline absl::Status Invalid(std::string_view cause) {
  return Error(Code::kInvalidArgument, "{}", cause);
}

// "cannot <action>: <what errno says>", with the code that is nearest to errno.
template <typename... Args>
absl::Status ErrnoError(fmt::format_string<Args...> action, Args&&... args) {
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot " + fmt::format(action, std::forward<Args>(args)...));
}

inline std::string_view Message(const absl::Status& status) {
  return {status.message().data(), status.message().size()};
}

// "<context>: <message>", with the same code. OK stays OK.
template <typename... Args>
absl::Status Annotate(const absl::Status& status, fmt::format_string<Args...> context,
                      Args&&... args) {
  if (status.ok()) return status;
  return Error(status.code(), "{}: {}", fmt::format(context, std::forward<Args>(args)...),
               Message(status));
}

}  // namespace warmset

#define RETURN_IF_ERROR(expression)                                                    \
  do {                                                                                 \
    if (absl::Status warmset_status = (expression); !warmset_status.ok()) [[unlikely]] \
      return warmset_status;                                                           \
  } while (false)

// ASSIGN_OR_RETURN(const int size, SizeOf(path));
#define ASSIGN_OR_RETURN(target, ...) \
  WARMSET_ASSIGN_OR_RETURN(WARMSET_JOIN(warmset_result_, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define WARMSET_ASSIGN_OR_RETURN(result, target, ...) \
  auto result = (__VA_ARGS__);                        \
  if (!result.ok()) [[unlikely]]                      \
    return std::move(result).status();                \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define WARMSET_JOIN(a, b) WARMSET_JOIN_EXPANDED(a, b)
#define WARMSET_JOIN_EXPANDED(a, b) a##b
