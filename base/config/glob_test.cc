#include "base/config/glob.h"

#include <catch2/catch.hpp>

#include "base/text.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset {
namespace {

using Catch::Contains;
using test::Ok;
using test::Refusal;
using Strings = std::vector<std::string>;

TEST_CASE("Globs follow gitignore's rules") {
  struct Case {
    Strings patterns, selected, excluded;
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
  for (const auto& [patterns, selected, excluded] : cases) {
    CAPTURE(patterns);
    const Globs globs = Ok(Globs::Parse(patterns));
    for (const std::string& path : selected) CHECK(globs.Match(path));
    for (const std::string& path : excluded) CHECK_FALSE(globs.Match(path));
  }
  CHECK(Globs::All().Match("any/.thing"));
}

TEST_CASE("Pathological globs do not take exponential time") {
  std::string stars;
  std::string directories;
  std::string path;
  for (int i = 0; i < 60; ++i) {
    stars += "*a";
    directories += "**/a/";
    path += "a/a/a/";
  }
  const Globs globs = Ok(Globs::Parse(Strings{stars + "b", directories + "b"}));
  CHECK_FALSE(globs.Match(path + std::string(255, 'a')));
  CHECK(globs.Match(path + "b"));
}

TEST_CASE("A glob error quotes the bad glob") {
  for (const char* text : {"", "!", "a//b", "../a", "[a-", "[]", "a\\"}) {
    CHECK_THAT(Refusal(Globs::Parse(Strings{"ok", text})), Contains("bad glob " + Quote(text)));
  }
  CHECK(Globs::Parse(Strings(256, "a")).ok());
  CHECK_THAT(Refusal(Globs::Parse(Strings(257, "a"))), Contains("limit of 256"));
}

}  // namespace
}  // namespace warmset
