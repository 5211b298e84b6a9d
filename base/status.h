#pragma once

// Helpers to create, propagate and annotate absl::Status.
//
// An error has a code, which is its broad class and what gRPC callers see; a message for people;
// and often a Reason. Where a code has several meanings, branch on a predicate that names the
// meaning. Never branch on a message.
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
#include "base/reason.h"

namespace warmset {

using Code = absl::StatusCode;

template <typename... Args>
absl::Status Error(Code code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

// The error's reason, or `fallback` if it has none. kNone for OK.
Reason ReasonOf(const absl::Status& status, Reason fallback = Reason::kNone);

// Sets an error's reason, unless it already has one: the first reason is closest to the cause. OK
// stays OK.
absl::Status WithReason(absl::Status status, Reason reason);

// Replace the code or the message, and keep the reason and any other payload. OK stays OK.
absl::Status WithCode(const absl::Status& status, Code code);
absl::Status WithMessage(const absl::Status& status, const std::string& message);

template <typename... Args>
absl::Status Error(Code code, Reason reason, fmt::format_string<Args...> format, Args&&... args) {
  return WithReason({code, fmt::format(format, std::forward<Args>(args)...)}, reason);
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

// "<context>: <message>", with the same code, reason and other payloads. OK stays OK.
template <typename... Args>
absl::Status Annotate(const absl::Status& status, fmt::format_string<Args...> context,
                      Args&&... args) {
  if (status.ok()) return status;
  return WithMessage(
      status,
      fmt::format("{}: {}", fmt::format(context, std::forward<Args>(args)...), Message(status)));
}

// An origin asks us to slow down.
inline bool IsThrottled(const absl::Status& status) {
  return ReasonOf(status) == Reason::kThrottled;
}

// This node has reached a limit: a disk or a budget is full, or descriptors or memory have run out.
// Tests the code, because most of these errors come from errno and have no reason.
inline bool IsOutOfSpace(const absl::Status& status) {
  return absl::IsResourceExhausted(status) && !IsThrottled(status);
}

// A newer release wrote the file, or sent the message.
inline bool IsNewerFormat(const absl::Status& status) {
  return ReasonOf(status) == Reason::kNewerFormat;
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
