#include "base/files.h"

#include <catch2/catch.hpp>
#include <filesystem>
#include <string>

#include "test/support.h"

namespace warmset {
namespace {

TEST_CASE("A replacement that fails leaves the old file, and no temporary one") {
  const test::TempDir directory;
  const std::string path = directory / "list";
  test::Ok(ReplaceFile(path, "old"));
  const auto fail_midway = [](const Fd& file) {
    test::Ok(WriteAll(file.get(), "new"));
    return absl::CancelledError("stopped");
  };
  CHECK(absl::IsCancelled(ReplaceFile(path, fail_midway)));
  CHECK(test::Ok(ReadFile(path)) == "old");
  CHECK_FALSE(std::filesystem::exists(path + ".new"));
}

}  // namespace
}  // namespace warmset
