#include "base/log.h"

#include <cstdio>
#include <string>

#include "absl/time/clock.h"
#include "base/log_format.h"

namespace warmset {

void LogLine(std::string_view level, std::string_view text) {
  const std::string line = FormatLogLine(absl::Now(), level, text);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace warmset
