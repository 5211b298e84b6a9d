#include "cli/host/env_file.h"

#include <catch2/catch.hpp>

#include "test/refusal.h"
#include "test/support.h"

namespace warmset::cli {
namespace {

using test::Ok;
using test::Refusal;

TEST_CASE("A file of variables loads with every line ending, and with a byte-order mark") {
  const std::string mark = GENERATE(as<std::string>(), "", "\xef\xbb\xbf");
  const std::string ending = GENERATE(as<std::string>(), "\n", "\r\n", "\r");
  const std::string text = fmt::format("{0}A=1{1}# note{1}B='2 3'{1}", mark, ending);
  CHECK(Ok(ParseEnvFile(text)) == std::map<std::string, std::string>{{"A", "1"}, {"B", "2 3"}});
  CHECK(Refusal(ParseEnvFile(text + "C")) == "line 4: expected NAME=value");
}

TEST_CASE("A file of variables in UTF-16 is refused, with the fix") {
  using std::string_view_literals::operator""sv;
  CHECK_THAT(Refusal(ParseEnvFile("A\0=\0b\0"sv)), Catch::Contains("save the file as UTF-8"));
}

}  // namespace
}  // namespace warmset::cli
