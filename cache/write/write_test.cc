// Tests of the locks, the staging directory and the division of a file into parts.

#include <xxhash.h>

#include <catch2/catch.hpp>
#include <future>
#include <random>

#include "base/bytes.h"
#include "base/files.h"
#include "cache/index/path_holds.h"
#include "cache/origin/bucket/multipart.h"
#include "cache/write/change_map.h"
#include "cache/write/path_locks.h"
#include "cache/write/staging.h"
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

TEST_CASE(
    "A staging directory loads its records, keeps the data of damaged ones, and deletes orphans") {
  const test::TempDir directory;
  const Staging staging({.directory = directory / "new"}, Clock::Real());
  const StagedFileRecord staged{.caller = {1, 2, {3, 4}},
                                .handles = {5, 6},
                                .filled = true,
                                .time_set = true,
                                .boot_id = "b",
                                .base = {"a/b", "v1", 7},
                                .access = origin::Access{1, 2, 0640},
                                .kind = ChangeKind::kModify,
                                .obstacle = Obstacle::kConflict,
                                .sent_size = 8,
                                .rebased = true,
                                .commit = PendingCommit{"token", 9, 10, true}};
  const IntentRecord intent{"from/", "to/", 7, 8, {9, 10}, std::string("a\0b", 3)};
  Ok(staging.Save(Staging::Kind::kFileRecord, 1, Encode(staged), /*durable=*/false));
  Ok(staging.Save(Staging::Kind::kIntent, 2, Encode(intent), /*durable=*/true));
  Ok(staging.Save(Staging::Kind::kFileRecord, 3, Encode(staged).substr(0, GENERATE(0, 8, 15)),
                  false));
  for (const Inode file : {1, 3, 4}) Ok(staging.OpenData(file, O_WRONLY | O_CREAT));

  const Staging::Contents left = Ok(staging.Load());
  CHECK(left.staged_files.size() == 2);
  CHECK(left.staged_files.at(3).obstacle == Obstacle::kUnverified);
  CHECK(CountUnsent(directory / "new").files == 1);
  CHECK(Encode(left.staged_files.at(1)) == Encode(staged));
  CHECK(Encode(left.intents.at(2)) == Encode(intent));
  CHECK(Ok(ListDirectory(directory / "new")).size() == 5);
}

TEST_CASE("A staging directory that a newer release wrote is left as it is") {
  const test::TempDir directory;
  const Staging staging({.directory = directory.path()}, Clock::Real());
  const std::string body = "\x04";  // Version 4.
  std::string record;
  AppendFixed64(record, XXH3_64bits(body.data(), body.size()));
  Ok(staging.Save(Staging::Kind::kFileRecord, 1, record + body, /*durable=*/false));
  Ok(staging.OpenData(4, O_WRONLY | O_CREAT));
  CHECK(absl::IsFailedPrecondition(staging.Load().status()));
  CHECK(Ok(ListDirectory(directory.path())).size() == 2);
}

TEST_CASE("A hole is saved so that an earlier release takes its file to be rebased") {
  constexpr std::uint64_t kRebasedFlag = 1024;
  const bool rebased = GENERATE(false, true);
  const std::string bytes = Encode(StagedFileRecord{.holes = Holes::Before(5), .rebased = rebased});
  CHECK(Ok(DecodeStagedFile(bytes)).rebased == rebased);
  ByteReader reader(bytes);
  reader.Fixed64();
  CHECK(reader.Varint() == 2);
  for (int caller_field = 0; caller_field < 3; ++caller_field) reader.Varint();
  CHECK((reader.Varint() & kRebasedFlag) != 0);
}

TEST_CASE("Holes are what is left of them, also once they are saved") {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<bool> model(64, true);
    Holes holes = Holes::Before(model.size());
    for (int step = 0; step < 4; ++step) {
      const ByteRange first{random() % 60, random() % 8 + 1};
      const std::vector<ByteRange> removed = {first, {first.end() + random() % 8, 1}};
      holes = holes.Without(removed);
      for (const ByteRange& range : removed) {
        for (auto at = range.offset; at < std::min(range.end(), model.size()); ++at)
          model[at] = false;
      }
    }
    for (std::uint64_t at = 0; at < model.size(); ++at)
      REQUIRE(holes.Within({at, 1}).empty() != model[at]);
    REQUIRE(Ok(DecodeStagedFile(Encode(StagedFileRecord{.holes = holes}))).holes == holes);
  }
}

TEST_CASE("A staging directory loads the records of parts, and deletes damaged ones") {
  const test::TempDir directory;
  const Staging staging({.directory = directory.path()}, Clock::Real());
  const std::string record = Encode(PartsRecord{.key = "a/b",
                                                .boot_id = "b",
                                                .intent = 1,
                                                .upload = {"id", "token", "digest"},
                                                .access = origin::Access{1, 2, 0640},
                                                .keep_access = true,
                                                .modified = absl::FromUnixNanos(-3),
                                                .parts = {{0, {4, 5, "x"}}, {6, {7, 8, "y"}}}});
  Ok(staging.Save(Staging::Kind::kParts, 1, record, /*durable=*/false));
  Ok(staging.Save(Staging::Kind::kParts, 2, record.substr(0, 20), /*durable=*/false));
  CHECK(Encode(Ok(staging.Load()).parts.at(1)) == record);
  CHECK(Ok(ListDirectory(directory.path())).size() == 1);
}

TEST_CASE("A change map gives the runs of chunks that a later change has not touched") {
  constexpr std::uint64_t kChunk = ChangeMap::kChunkBytes;
  using Ranges = std::vector<ByteRange>;
  ChangeMap map;
  map.Mark({0, kChunk}, 1);
  map.Mark({2 * kChunk - 1, 2}, 2);
  map.Mark({4 * kChunk, 0}, 3);
  CHECK(map.LastChange({0, kChunk}) == 1);
  CHECK(map.LastChange({0, kChunk + 1}) == 2);
  CHECK(map.LastChange({3 * kChunk, 9 * kChunk}) == 0);
  CHECK(map.UnchangedSince(0, 4 * kChunk + 5) == Ranges{{3 * kChunk, kChunk + 5}});
  CHECK(map.UnchangedSince(1, 4 * kChunk) == Ranges{{0, kChunk}, {3 * kChunk, kChunk}});
  CHECK(map.UnchangedSince(2, 4 * kChunk) == Ranges{{0, 4 * kChunk}});
}

TEST_CASE("Only the last part of an upload is smaller than the minimum") {
  using Parts = std::vector<origin::PlannedPart>;
  const auto plan = [](std::uint64_t size, const std::vector<ByteRange>& copied) {
    return origin::PlanParts(size, copied, 16 * kMiB, 128 * kMiB);
  };
  CHECK(plan(16 * kMiB + 1, {}) == Parts{{{0, 16 * kMiB}}, {{16 * kMiB, 1}}});
  CHECK(plan(129 * kMiB, {{0, 129 * kMiB}}) ==
        Parts{{{0, 128 * kMiB}, true}, {{128 * kMiB, kMiB}, true}});
  CHECK(plan(129 * kMiB + 1, {{0, 129 * kMiB}}) ==
        Parts{{{0, 129 * kMiB}, true}, {{129 * kMiB, 1}}});
  CHECK(plan(25 * kMiB, {{0, 8 * kMiB}, {16 * kMiB, 9 * kMiB}}) ==
        Parts{{{0, 8 * kMiB}, true}, {{8 * kMiB, 8 * kMiB}}, {{16 * kMiB, 9 * kMiB}, true}});
}

}  // namespace
}  // namespace warmset::writing
