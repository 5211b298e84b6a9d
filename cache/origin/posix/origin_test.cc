// Tests that need root, such as those of readAs and real mounts, are in e2e/test_posix.py.

#include "cache/origin/posix/origin.h"

#include <sys/stat.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <future>

#include "base/files.h"
#include "cache/origin/posix/threads.h"
#include "cache/origin/testing/calls.h"
#include "cache/origin/testing/conformance.h"
#include "cache/origin/testing/mutator_conformance.h"
#include "test/refusal.h"
#include "test/support.h"

namespace warmset::origin {
namespace {

namespace fs = std::filesystem;

using Catch::Contains;
using test::Ok;
using test::Refusal;
using Strings = std::vector<std::string>;

// A share that has a secret file outside the source.
struct PosixBackend : Backend {
  PosixBackend() {
    Ok(MakeDirectories(share));
    Ok(ReplaceFile(share + "/secret", "secret"));
  }

  Origin& origin() override {
    if (!opened) {
      opened = Ok(OpenPosix(Ok(SourceUrl::Parse("file://" + source)),
                            {.prefix = Ok(SourceUrl::Parse("file://" + share))}, clock));
    }
    return *opened;
  }

  // Overwrites in place, which is harder to detect than a replacement.
  void Put(const std::string& key, const std::string& bytes) override {
    Ok(MakeDirectories(PathOf(key).parent_path()));
    if (key.ends_with('/')) return;
    Ok(WriteAll(Ok(OpenFile(PathOf(key), O_WRONLY | O_CREAT | O_TRUNC)).get(), bytes));
  }
  void Remove(const std::string& key) override { fs::remove_all(PathOf(key)); }

  fs::path PathOf(const std::string& key) const {
    return key.empty() ? source : source + "/" + key;
  }
  Object Find(const std::string& key) { return Ok(origin().Stat(key, {})).object; }

  test::TempDir temp;
  test::FakeClock clock;
  std::string share = temp / "share";
  std::string source = share + "/a set";
  std::unique_ptr<Origin> opened;
};

TEST_CASE("POSIX conforms") {
  PosixBackend backend;
  CheckConformance(backend);
}

TEST_CASE_METHOD(PosixBackend, "POSIX lists owners, modes and links, and no special file") {
  Put("blobs/1", "weights");
  chmod(PathOf("").c_str(), 0751);
  chmod(PathOf("blobs").c_str(), 02750);
  chmod(PathOf("blobs/1").c_str(), 0640);
  fs::create_symlink("blobs/1", PathOf("model"));
  fs::create_symlink("..", PathOf("up"));
  REQUIRE(mkfifo(PathOf("pipe").c_str(), 0600) == 0);

  REQUIRE(Ok(ListKeys(origin())) == Strings{"/", "blobs/", "blobs/1", "model", "up"});
  const std::vector<Entry> entries = Ok(ListAll(origin()));
  CHECK((entries[0].access == Access{geteuid(), getegid(), 0751}));
  CHECK(entries[1].access->mode == 02750);
  CHECK(entries[2].access->mode == 0640);
  CHECK(entries[3].link_target == "blobs/1");
  CHECK(entries[4].link_target == "..");
  CHECK(Ok(origin().Stat("model", {})).link_target == "blobs/1");
}

TEST_CASE_METHOD(PosixBackend, "POSIX lists a wide and deep tree, each name once") {
  Strings keys = {"/"};
  std::string directory;
  for (int depth = 0; depth < 20; ++depth) {
    keys.push_back(directory += "d/");
    for (int n = 0; n < (depth == 3 ? 700 : 2); ++n) {
      Put(keys.emplace_back(directory + std::to_string(n)), "");
    }
  }
  std::ranges::sort(keys);
  CHECK(Ok(ListKeys(origin())) == keys);
}

TEST_CASE_METHOD(PosixBackend, "POSIX never leaves the source") {
  // Use the secret's real version, so that only the path check can reject the read.
  source = share;
  Object secret = Find("secret");
  opened.reset();
  source = share + "/a set";
  Put("a", "x");
  fs::create_symlink("../secret", PathOf("relative"));
  fs::create_symlink(share, PathOf("absolute"));

  for (const std::string& key :
       Strings{"relative", "absolute/secret", "../secret", share + "/secret"}) {
    INFO(key);
    secret.key = key;
    CHECK_FALSE(ReadString(origin(), secret, 0, secret.size).ok());
    CHECK(origin().Stat(key, {}).value_or(Entry()).object.size == 0);
  }
  CHECK(Ok(ListKeys(origin(), {.directory = "absolute/"})).empty());

  opened.reset();
  source += "/absolute";
  CHECK_THAT(Refusal(ListAll(origin()), Code::kPermissionDenied), Contains("symbolic link"));
}

TEST_CASE_METHOD(PosixBackend, "POSIX sees a change that keeps the size and the time") {
  Put("a", "old");
  const Object listed = Find("a");
  CHECK(Ok(ReadString(origin(), listed, 0, 1)) == "o");
  const fs::file_time_type modified = fs::last_write_time(PathOf("a"));
  Put("a", "new");
  fs::last_write_time(PathOf("a"), modified);
  CHECK(absl::IsFailedPrecondition(ReadString(origin(), listed, 1, 2).status()));

  Remove("a");
  REQUIRE(mkfifo(PathOf("a").c_str(), 0600) == 0);
  CHECK(absl::IsFailedPrecondition(ReadString(origin(), listed, 1, 2).status()));
}

TEST_CASE_METHOD(PosixBackend, "POSIX treats a missing or empty mount point as an outage") {
  Put("a", "x");
  const Object listed = Find("a");
  fs::remove_all(share);
  if (GENERATE(false, true)) Ok(MakeDirectories(GENERATE(false, true) ? share : source));
  for (const absl::Status& status : {ListAll(origin()).status(), origin().Stat("a", {}).status(),
                                     ReadString(origin(), listed, 0, 1).status()}) {
    CHECK_THAT(Refusal(status, Code::kUnavailable), Contains("is the share mounted"));
    CHECK(ReasonOf(status) == Reason::kShareNotMounted);
  }
}

TEST_CASE_METHOD(PosixBackend, "POSIX fails a listing whose share disappears midway") {
  Put("a/b/c/d", "x");
  const absl::Status status = origin().List({}, [&](const std::vector<Entry>&) {
    fs::remove_all(share);
    return absl::OkStatus();
  });
  CHECK(absl::IsUnavailable(status));
}

// Work that hangs until the test ends.
struct Hanging {
  absl::Status Hang(ShareThreads& threads, const std::string& path,
                    const std::stop_token& stop = {}) {
    const auto hang = [started = started, over = over](auto&) {
      ++*started;
      over.wait();
      return 0;
    };
    return threads.Run<int>(path, stop, hang).status();
  }

  std::promise<void> release;
  std::shared_future<void> over = release.get_future().share();
  std::shared_ptr<std::atomic<int>> started = std::make_shared<std::atomic<int>>();
};

TEST_CASE_METHOD(Hanging, "POSIX times out a hung call, and limits the number of hung threads") {
  ShareThreads threads(std::nullopt, absl::Milliseconds(20), absl::Hours(1));
  const auto works = [&](const std::string& path) {
    return threads.Run<int>(path, {}, [](auto&) { return 1; }).ok();
  };
  REQUIRE(test::Eventually([&] { return !Hang(threads, "/a").ok() && *started > 0; }));
  CHECK_THAT(Refusal(Hang(threads, "/a"), Code::kUnavailable), Contains("/a"));
  CHECK(*started == 1);
  CHECK(test::Eventually([&] { return works("/b"); }));

  int paths = 0;
  REQUIRE(test::Eventually([&] {
    return !Hang(threads, std::to_string(++paths)).ok() && *started == ShareThreads::kMaxThreads;
  }));
  CHECK(absl::IsUnavailable(Hang(threads, "/c")));
  CHECK(*started == ShareThreads::kMaxThreads);

  release.set_value();
  CHECK(test::Eventually([&] { return works("/a"); }));
}

TEST_CASE_METHOD(Hanging, "POSIX detects a remounted share while an earlier call is still hung") {
  ShareThreads threads(std::nullopt, absl::Milliseconds(20), absl::Milliseconds(20));
  REQUIRE(test::Eventually([&] { return !Hang(threads, "/a").ok() && *started > 0; }));
  CHECK(test::Eventually([&] { return threads.Run<int>("/a", {}, [](auto&) { return 1; }).ok(); }));
}

TEST_CASE_METHOD(PosixBackend, "POSIX follows no link in the prefix") {
  Put("a", "x");
  fs::rename(share, temp / "elsewhere");
  fs::create_symlink("elsewhere", share);
  CHECK_THAT(Refusal(ListAll(origin()), Code::kPermissionDenied), Contains("symbolic link"));
}

TEST_CASE_METHOD(Hanging, "POSIX stops and closes with a call still hung") {
  ShareThreads threads(std::nullopt, absl::Hours(1));
  std::stop_source stop;
  auto call = std::async(std::launch::async, [&] { return Hang(threads, "/a", stop.get_token()); });
  CHECK(test::Eventually([&] { return *started == 1; }));
  stop.request_stop();
  CHECK(absl::IsCancelled(call.get()));
}

TEST_CASE("The POSIX mutator conforms") {
  const test::TempDir directory;
  CheckMutatorConformance(Ok(SourceUrl::Parse("file://" + directory.path())),
                          {.prefix = {.scheme = "file"}}, {});
}

}  // namespace
}  // namespace warmset::origin
