#include "base/config/units.h"

#include <catch2/catch.hpp>

#include "base/text.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;

TEST_CASE("Sizes accept decimal and binary units, spaces and any case") {
  for (const char* text : {"10Gi", "10GiB", " 10 gib\r", "10GI", "10240Mi", "10737418240"}) {
    CHECK(Ok(ParseBytes(text)) == 10 * kGiB);
  }
  for (const char* text : {"10G", "10GB", "10 gb", "0.01T"}) {
    CHECK(Ok(ParseBytes(text)) == 10'000'000'000);
  }
  for (const char* text :
       {"", "Gi", "-1", "1.5", "1,5G", "1.2.3G", "10X", "10Gi x", "1e3", "10i"}) {
    CHECK_THAT(Refusal(ParseBytes(text)), Contains(Quote(text) + " is not a size"));
  }
  CHECK_THAT(Refusal(ParseBytes("99999Pi")), Contains("too large"));
}

TEST_CASE("Sizes are shown in the largest unit that fits") {
  CHECK(FormatBytes(1023) == "1023 B");
  CHECK(FormatBytes(kGiB * 3 / 2) == "1.5 GiB");
  CHECK(FormatBytes(kMiB - 1) == "1 MiB");
  CHECK(FormatBytes(UINT64_MAX) == "16 EiB");
}

TEST_CASE("Durations accept several units, fractions, spaces and any case") {
  for (const char* text : {"90m", "1h30m", "1H 30M", "1.5h", "5400s ", "90 min"}) {
    CHECK(Ok(ParseDuration(text)) == absl::Minutes(90));
  }
  CHECK(Ok(ParseDuration("7d")) == absl::Hours(168));
  CHECK(Ok(ParseDuration("0")) == absl::ZeroDuration());
  for (const char* text : {"", "24", "-1h", "1h30", "soon", "1y"}) {
    CHECK_THAT(Refusal(ParseDuration(text)), Contains("not a duration"));
  }
  CHECK_THAT(Refusal(ParseDuration("1M")), Contains("minutes or months"));
  CHECK_THAT(Refusal(ParseDuration("99999999999999999999d")), Contains("100 years"));
}

}  // namespace
}  // namespace warmset
