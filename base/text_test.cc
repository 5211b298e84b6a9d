// The small parsers and printers: text.h, units.h, glob.h and source.h.

#include "base/text.h"

#include <catch2/catch.hpp>

#include "base/config/glob.h"
#include "base/config/source.h"
#include "base/config/units.h"
#include "base/json_limits.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;
using Strings = std::vector<std::string>;

TEST_CASE("Trim and Split keep what is inside") {
  CHECK(Trim(" \t a b\r\n") == "a b");
  CHECK(Trim(" \n").empty());
  CHECK(Split("a,,b\n", ",\n") == std::vector<std::string_view>{"a", "", "b", ""});
}

TEST_CASE("Printable yields valid UTF-8 on one line") {
  CHECK(Printable("数据 é 🙂") == "数据 é 🙂");
  CHECK(Quote("a\nb\x1b") == R"("a\x0ab\x1b")");
  CHECK(Printable("\xe6\x95") == R"(\xe6\x95)");          // Cut short.
  CHECK(Printable("\xc0\xaf") == R"(\xc0\xaf)");          // Overlong.
  CHECK(Printable("\xed\xa0\x80") == R"(\xed\xa0\x80)");  // A surrogate.
}

TEST_CASE("Sizes are read as people write them") {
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

TEST_CASE("Durations are read as people write them") {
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

TEST_CASE("Globs follow gitignore's rules") {
  struct Case {
    Strings patterns, selected, left;
  };
  const std::vector<Case> cases = {
      {{}, {}, {"a"}},
      {{"*.tar"}, {"a.tar", "x/y/.a.tar", "d.tar/inner"}, {"a.tar.gz", "tar"}},
      {{"/a"}, {"a", "a/b"}, {"x/a", "ab"}},
      {{"./a"}, {"a"}, {"x/a"}},
      {{"train/"}, {"train/a", "x/train/y/a"}, {"train", "training/a"}},
      {{"train/*.jpg"}, {"train/a.jpg"}, {"train/x/a.jpg", "x/train/a.jpg"}},
      {{"a/**/z"}, {"a/z", "a/b/c/z", "a/z/z"}, {"a/bz", "z"}},
      {{"a/**"}, {"a/b", "a/b/c"}, {"a"}},
      {{"**/a/b"}, {"a/b", "a/a/a/b"}, {"a/x/b"}},
      {{"f?[0-4][!x]"}, {"fa3y"}, {"fa5y", "fa3x", "f/3y"}},
      {{R"(\*\!)", "[]]"}, {"*!", "]"}, {"a!"}},
      {{" train/ \r", "!*.tmp", "keep.tmp"}, {"train/a", "train/keep.tmp"}, {"train/a.tmp", "b"}},
  };
  for (const auto& [patterns, selected, left] : cases) {
    CAPTURE(patterns);
    const Globs globs = Ok(Globs::Parse(patterns));
    for (const std::string& path : selected) CHECK(globs.Match(path));
    for (const std::string& path : left) CHECK_FALSE(globs.Match(path));
  }
  CHECK(Globs::All().Match("any/.thing"));
}

TEST_CASE("Globs that would take a backtracking matcher for ever still end") {
  std::string stars;
  std::string folders;
  std::string path;
  for (int i = 0; i < 60; ++i) {
    stars += "*a";
    folders += "**/a/";
    path += "a/a/a/";
  }
  const Globs globs = Ok(Globs::Parse(Strings{stars + "b", folders + "b"}));
  CHECK_FALSE(globs.Match(path + std::string(255, 'a')));
  CHECK(globs.Match(path + "b"));
}

TEST_CASE("Bad globs are named") {
  for (const char* text : {"", "!", "a//b", "../a", "[a-", "[]", "a\\"}) {
    CHECK_THAT(Refusal(Globs::Parse(Strings{"ok", text})), Contains("bad glob " + Quote(text)));
  }
  CHECK(Globs::Parse(Strings(256, "a")).ok());
  CHECK_THAT(Refusal(Globs::Parse(Strings(257, "a"))), Contains("limit of 256"));
}

TEST_CASE("A source has one normal form") {
  for (const char* text : {"s3://b/p", "s3://b/p/", "S3://b/p", "s3a://b/p", " s3://b/p//\r\n"}) {
    CHECK(Ok(SourceUrl::Parse(text)) == SourceUrl{"s3", "b", "p"});
  }
  for (const char* text : {"s3://b", "s3://b/dt=2024", "s3://b/a%20b+c d/数据", "s3://b/me@x:1"}) {
    CHECK(Ok(SourceUrl::Parse(text)).ToString() == text);
  }
}

TEST_CASE("A bad source is refused with its cause") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "must start with s3://"},
      {"bucket/path", R"("bucket/path": it must start with s3://)"},
      {"gs://b", "write it as s3://BUCKET/PATH"},
      {"ftp://b", "must start with s3://"},
      {"https://host/b", "endpoint"},
      {"s3://b/p,s3://b/q", "several URLs"},
      {"s3://", "no bucket"},
      {"s3:///p", "no bucket"},
      {"s3://minio:9000/b", "bucket's name"},
      {"s3://../p", "bucket's name"},
      {"s3://b/p/../q", "segment"},
      {"s3://b/p//q", "segment"},
      {"s3://b/p\nq", "control character"},
      {"s3://b/" + std::string(1025, 'x'), "1024 bytes"},
  };
  for (const auto& [text, cause] : cases)
    CHECK_THAT(Refusal(SourceUrl::Parse(text)), Contains(cause));
}

TEST_CASE("Credentials in a source are not repeated") {
  for (const char* text : {"s3://id:hunter2@b/p", "s3a://id:hunter2/x+@b", "ftp://id:hunter2@b",
                           "id:hunter2@b", "https://b.example/p?X-Amz-Signature=hunter2"}) {
    CHECK_THAT(Refusal(SourceUrl::Parse(text)), Contains("***") && !Contains("hunter2"));
  }
}

TEST_CASE("JSON that is deep or dense is not to be parsed, and brackets in strings do not count") {
  CHECK(IsModestJson(std::string(256, '[')));
  CHECK_FALSE(IsModestJson(std::string(257, '[')));
  CHECK_FALSE(IsModestJson("[" + std::string(1'000'000, ',')));
  const std::string escaped_quote = R"(["\")";
  CHECK(IsModestJson(escaped_quote + std::string(300, '[')));
}

}  // namespace
}  // namespace warmset
