#pragma once

#include <string>

#include "base/status.h"

namespace warmset::test {

// Returns the message of `status` if it has this code. Otherwise returns a text that no test
// expects, so that
//   CHECK_THAT(Refusal(ParseBytes("x"), Code::kInvalidArgument), Contains("not a size"));
// checks both the code and the message.
inline std::string Refusal(const absl::Status& status, Code code = Code::kInvalidArgument) {
  if (status.code() == code) return std::string(Message(status));
  return "<" + absl::StatusCodeToString(status.code()) + ">";
}

template <typename T>
std::string Refusal(const absl::StatusOr<T>& result, Code code = Code::kInvalidArgument) {
  return Refusal(result.status(), code);
}

}  // namespace warmset::test
