#include "base/log_format.h"

#include <catch2/catch.hpp>

namespace warmset {
namespace {

TEST_CASE("A log line's level does not depend on its text") {
  const std::string line = FormatLogLine(absl::UnixEpoch(), "warning", "cannot read Z info: x");
  CHECK(line == "1970-01-01T00:00:00.000Z warning: cannot read Z info: x\n");
  CHECK(HasLogLevel(line, "warning"));
  CHECK(!HasLogLevel(line, "info"));
  CHECK(!HasLogLevel("", "info"));
}

}  // namespace
}  // namespace warmset
