// Tests of text.h and json_limits.h.

#include "base/text.h"

#include <catch2/catch.hpp>

#include "base/json_limits.h"

namespace warmset {
namespace {

using Strings = std::vector<std::string>;

TEST_CASE("Trim keeps inner white space, and Split keeps empty pieces") {
  CHECK(Trim(" \t a b\r\n") == "a b");
  CHECK(Trim(" \n").empty());
  CHECK(Split("a,,b\n", ",\n") == std::vector<std::string_view>{"a", "", "b", ""});
}

TEST_CASE("Printable yields valid UTF-8 on one line") {
  CHECK(Printable("数据 é 🙂") == "数据 é 🙂");
  CHECK(Quote("a\nb\x1b") == R"("a\x0ab\x1b")");
  CHECK(Printable("\xe6\x95") == R"(\xe6\x95)");          // Truncated.
  CHECK(Printable("\xc0\xaf") == R"(\xc0\xaf)");          // Overlong.
  CHECK(Printable("\xed\xa0\x80") == R"(\xed\xa0\x80)");  // A surrogate.
}

TEST_CASE("JSON is limited in depth and number of values, and brackets in strings do not count") {
  CHECK(IsJsonWithinLimits(std::string(256, '[')));
  CHECK_FALSE(IsJsonWithinLimits(std::string(257, '[')));
  CHECK_FALSE(IsJsonWithinLimits("[" + std::string(1'000'000, ',')));
  const std::string escaped_quote = R"(["\")";
  CHECK(IsJsonWithinLimits(escaped_quote + std::string(300, '[')));
}

}  // namespace
}  // namespace warmset
