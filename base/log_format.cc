#include "base/log_format.h"

#include <fmt/format.h>

#include "base/text.h"

namespace warmset {

std::string FormatLogLine(absl::Time time, std::string_view level, std::string_view text) {
  return fmt::format("{} {}: {}\n",
                     absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", time, absl::UTCTimeZone()), level,
                     Printable(text));
}

bool HasLogLevel(std::string_view line, std::string_view level) {
  return line.substr(line.find(' ') + 1).starts_with(fmt::format("{}: ", level));
}

}  // namespace warmset
