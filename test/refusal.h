#pragma once

#include <string>

#include "base/status.h"

namespace warmset::test {

// The message of a failure with this code. Anything else gives a text that no test expects, so
//   CHECK_THAT(Refusal(ParseBytes("x"), Code::kInvalidArgument), Contains("not a size"));
// checks both the code and the words.
inline std::string Refusal(const absl::Status& status, Code code = Code::kInvalidArgument) {
  if (status.code() == code) return std::string(Message(status));
  return "<" + absl::StatusCodeToString(status.code()) + ">";
}

template <typename T>
std::string Refusal(const absl::StatusOr<T>& result, Code code = Code::kInvalidArgument) {
  return Refusal(result.status(), code);
}

}  // namespace warmset::test
