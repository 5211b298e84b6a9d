#pragma once

// The format of a log line: "TIME LEVEL: TEXT".

#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace warmset {

// With a line feed at the end, and no control character before it.
std::string FormatLogLine(absl::Time time, std::string_view level, std::string_view text);

// Whether `line` is a log line of that level. Its text has no effect on the result.
bool HasLogLevel(std::string_view line, std::string_view level);

}  // namespace warmset
