// Tests of the standalone parts. fuse/server tests the whole write path through the kernel.

#include <catch2/catch.hpp>
#include <future>

#include "base/config/units.h"
#include "base/files.h"
#include "cache/write/writer.h"
#include "test/support.h"

namespace warmset::writing {
namespace {

using test::Ok;

TEST_CASE("A path lock waits in arrival order, and only for its ancestors and descendants") {
  PathLocks locks;
  std::stop_source stopped;
  stopped.request_stop();
  const auto is_free = [&](const std::string& path) {
    return locks.Lock({path}, stopped.get_token()) != nullptr;
  };
  PathLocks::Guard upload = locks.Lock({"a/b"}, {});
  for (const char* path : {"", "a", "a/b", "a/b/c"}) CHECK_FALSE(is_free(path));
  for (const char* path : {"a/bc", "a/c", "b"}) CHECK(is_free(path));

  auto rename = std::async(std::launch::async, [&] { return locks.Lock({"z", "a"}, {}); });
  CHECK(test::Eventually([&] { return !is_free("a/c"); }));
  upload.reset();
  CHECK(rename.get() != nullptr);
  CHECK(is_free(""));
}

TEST_CASE("A watch covers the paths held while it exists, but not those released earlier") {
  index::PathHolds holds;
  holds.Take("before");
  const index::PathHolds::Hold active = holds.Take("a/b");
  const index::PathHolds::Watch watch(holds);
  holds.Take("c", /*below=*/false);
  for (const char* path : {"a/b", "a/b/c", "c"}) CHECK(watch.Covers(path));
  for (const char* path : {"before", "a", "a/bc", "c/d"}) CHECK_FALSE(watch.Covers(path));
  CHECK(watch.CoversSomeOf("a"));
  CHECK_FALSE(index::PathHolds::Watch(holds).Covers("c"));
}

TEST_CASE("A file that stays open is uploaded at its interval, unless it grows too fast") {
  const absl::Time start = absl::UnixEpoch();
  const auto due = [&](std::uint64_t size, std::set<Handle> handles,
                       const absl::Status& upload_error = {}) {
    return UploadDue({{.handles = std::move(handles), .dirty = true},
                      size,
                      0,
                      start,
                      start,
                      start,
                      upload_error},
                     absl::Seconds(30)) -
           start;
  };
  CHECK(due(kMiB, {1}) == absl::Seconds(30));
  CHECK(due(1000 * kMiB, {1}) == absl::Seconds(100));
  CHECK(due(kMiB, {}) < absl::ZeroDuration());
  CHECK(due(kMiB, {}, absl::PermissionDeniedError("")) == absl::Seconds(30));
  CHECK(UploadDue({}, absl::Seconds(30)) == absl::InfiniteFuture());
}

TEST_CASE("A staging directory loads its records, and deletes damaged and orphaned files") {
  const test::TempDir directory;
  const Staging staging(directory / "new", 0);
  const StagedFileRecord staged{.caller = {1, 2, {3, 4}},
                                .handles = {5, 6},
                                .filled = true,
                                .time_set = true,
                                .boot_id = "b"};
  const IntentRecord intent{"from/", "to/", 7, 8, {9, 10}, std::string("a\0b", 3)};
  Ok(staging.Save(Staging::Kind::kFileRecord, 1, Encode(staged), /*durable=*/false));
  Ok(staging.Save(Staging::Kind::kIntent, 2, Encode(intent), /*durable=*/true));
  Ok(staging.Save(Staging::Kind::kFileRecord, 3, Encode(staged).substr(0, GENERATE(0, 8, 15)),
                  false));
  for (const Inode file : {1, 3, 4}) Ok(staging.OpenData(file, O_WRONLY | O_CREAT));

  const Staging::Contents left = Ok(staging.Load());
  CHECK(left.staged_files.size() == 1);
  CHECK(Encode(left.staged_files.at(1)) == Encode(staged));
  CHECK(Encode(left.intents.at(2)) == Encode(intent));
  CHECK(Ok(ListDirectory(directory / "new")).size() == 3);
}

TEST_CASE("A staging directory that a newer release wrote is left as it is") {
  const test::TempDir directory;
  const Staging staging(directory.path(), 0);
  // A checksum, followed by a one-byte body: version 2.
  Ok(staging.Save(Staging::Kind::kFileRecord, 1, {"\xc9\xf4\x2e\x6c\x9e\x93\xdf\xff\x02", 9},
                  /*durable=*/false));
  Ok(staging.OpenData(4, O_WRONLY | O_CREAT));
  CHECK(absl::IsFailedPrecondition(staging.Load().status()));
  CHECK(Ok(ListDirectory(directory.path())).size() == 2);
}

}  // namespace
}  // namespace warmset::writing
