#include "base/log.h"

#include <cstdio>
#include <string>

#include "absl/time/clock.h"
#include "base/text.h"

namespace warmset {

void LogLine(std::string_view level, std::string_view text) {
  const std::string line = fmt::format(
      "{} {}: {}\n", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone()),
      level, Printable(text));
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace warmset
