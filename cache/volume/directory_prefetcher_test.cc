#include "cache/volume/directory_prefetcher.h"

#include <catch2/catch.hpp>
#include <future>

#include "cache/volume/prewarm.h"
#include "cache/volume/testing/test_node.h"

namespace warmset::volume {
namespace {

using test::Eventually;
using test::Ok;

constexpr std::size_t kEpoch = DirectoryPrefetcher::kSmallFiles.misses_to_detect_epoch;

struct PrefetcherFixture : TestNode {
  static std::string Train(std::size_t n) { return fmt::format("train/{}/{:04}", n % 4, n); }

  void Open(std::size_t train_files, std::size_t file_bytes = 10) {
    for (std::size_t n = 0; n < train_files; ++n)
      origin->Put(Train(n), std::string(file_bytes, 'x'));
    for (const char* key : {"labels", "val/0", "val/1"}) origin->Put(key, "x");
    origin->Put("train/huge", std::string(9 << 20, 'x'));
    components = OpenVolume();
    prefetcher.emplace(DirectoryPrefetcher::kSmallFiles, *components->index, *origin, *store,
                       components->fetcher, "volume");
    train = Ok(components->volume.Lookup(index::kRoot, "train"))->inode;
    for (std::size_t n = 0; n < 4 && listed; ++n) prefetcher->NoteListed(DirectoryOf(n));
  }

  Inode DirectoryOf(std::size_t n) {
    return Ok(components->volume.Lookup(train, std::to_string(n % 4)))->inode;
  }

  Inode InodeOf(std::size_t n) {
    return Ok(components->volume.Lookup(DirectoryOf(n), fmt::format("{:04}", n)))->inode;
  }

  void Miss(std::size_t files) {
    for (; files > 0; --files, ++missed)
      prefetcher->NoteMiss(InodeOf(missed), {.key = Train(missed), .size = 10});
  }

  std::uint64_t Cached(const std::string& glob) {
    return CountsOf(*components, Ok(Globs::Parse(std::array{glob}))).cached_files;
  }

  // Returns the total number of reads that the origin has served.
  std::uint64_t Stop() {
    prefetcher.reset();
    components.reset();
    return origin->reads();
  }

  std::shared_ptr<Components> components;
  std::optional<DirectoryPrefetcher> prefetcher;
  std::size_t missed = 0;
  bool listed = true;
  Inode train = 0;
};

TEST_CASE_METHOD(PrefetcherFixture, "An epoch prefetches only the small files in its directory") {
  Open(500);
  prefetcher->NoteMiss(Ok(components->volume.Lookup(index::kRoot, "labels"))->inode,
                       {.key = "labels", .size = 1});
  Miss(kEpoch - 1);
  CHECK(Eventually([&] { return Cached("train/") == 500; }));
  CHECK(Stop() == 500);
}

TEST_CASE_METHOD(PrefetcherFixture, "Repeated misses on a few files do not start a prefetch") {
  Open(500);
  for (int round = 0; round < 10; ++round) {
    missed = 0;
    Miss(kEpoch - 1);
  }
  Clock::Real().SleepFor(absl::Milliseconds(100), {});
  CHECK(Stop() == 0);
}

TEST_CASE_METHOD(PrefetcherFixture, "Misses on files that are being stored start no prefetch") {
  Open(500);
  for (std::size_t n = 0; n < 2 * kEpoch; ++n)
    prefetcher->NoteMiss(InodeOf(n), {.key = Train(n), .size = 10}, /*requested=*/true);
  Clock::Real().SleepFor(absl::Milliseconds(100), {});
  CHECK(Stop() == 0);
}

TEST_CASE_METHOD(PrefetcherFixture,
                 "Prefetching is limited to the credit that misses have earned") {
  Open(3000);
  Miss(kEpoch);
  constexpr std::uint64_t kCreditedFiles = kEpoch * DirectoryPrefetcher::kSmallFiles.files_per_miss;
  CHECK(Eventually([&] { return Cached("train/") >= kCreditedFiles - 1; }));
  CHECK(Cached("train/3/") > 700);  // Where the latest miss was.
  CHECK(Stop() <= kCreditedFiles);
}

TEST_CASE_METHOD(PrefetcherFixture, "On trial, only the first read of a file earns two more") {
  listed = false;
  Open(3000);
  Miss(kEpoch);
  CHECK(Eventually([&] { return Cached("train/") == 2 * kEpoch; }));
  for (int round = 0; round < 5; ++round) {
    // The prefetch began after the last miss, in the same subdirectory.
    for (std::size_t n = 1; n <= 10; ++n) prefetcher->NoteHit(InodeOf(kEpoch - 1 + 4 * n), 10);
    prefetcher->NoteHit(InodeOf(2000), 10);
  }
  CHECK(Eventually([&] { return Cached("train/") == 2 * (kEpoch + 10); }));
  CHECK(Stop() == 2 * (kEpoch + 10));
}

TEST_CASE_METHOD(PrefetcherFixture, "On trial, a file that misses again earns nothing more") {
  listed = false;
  Open(3000);
  for (int epoch = 0; epoch < 3; ++epoch) {
    missed = 0;
    Miss(2 * kEpoch);
  }
  CHECK(Eventually([&] { return Cached("train/") >= 4 * kEpoch; }));
  Clock::Real().SleepFor(absl::Milliseconds(100), {});
  CHECK(Stop() == 4 * kEpoch);
}

TEST_CASE_METHOD(PrefetcherFixture, "A trial ends once an eighth of the scope has been read") {
  listed = false;
  Open(800);
  Miss(99);
  CHECK(Eventually([&] { return Cached("train/") == 2 * 99; }));
  Miss(1);
  CHECK(Eventually([&] { return Cached("train/") == 800; }));
}

TEST_CASE("Prefetch is mostly unread until half of it has been read") {
  PrefetchUse use;
  CHECK_FALSE(use.IsMostlyUnread());
  for (Inode file = 0; file < 4000; ++file) use.NotePrefetched(file, 10);
  for (Inode file = 0; file < 1999; ++file) REQUIRE(use.NoteRead(file, 10));
  CHECK_FALSE(use.NoteRead(0, 10));
  CHECK_FALSE(use.NoteRead(4000, 10));
  CHECK(use.IsMostlyUnread());
  CHECK(use.NoteRead(1999, 10));
  CHECK_FALSE(use.IsMostlyUnread());
}

TEST_CASE_METHOD(PrefetcherFixture, "A directory that fits is fetched past the allowance") {
  OpenStore(/*capacity_bytes=*/64 << 20);
  Open(300, 64 << 10);
  Miss(kEpoch);
  CHECK(Eventually([&] { return Cached("train/") == 300; }));
}

TEST_CASE_METHOD(PrefetcherFixture,
                 "Prefetching stops at the allowance if the directory does not fit") {
  Open(1000, 64 << 10);
  store->SetOwner({.name = "volume", .in_use = true, .budget_bytes = 16 << 20});
  Miss(500);
  CHECK(Eventually([&] { return Cached("train/") == 15; }));  // A sixteenth of the budget.
  Miss(500);
  const Globs part = Ok(Globs::Parse(std::array<std::string, 1>{"train/0/0[0-7]*"}));
  CHECK(PrewarmAll(*components, part).ok());
  CHECK(Stop() <= 15 + 200);
}

TEST_CASE_METHOD(TestNode, "Two large files that are read to their end start on the others") {
  for (const char* key : {"train/0", "train/1", "train/2", "train/3", "val/0"})
    origin->Put(key, std::string(9 * kBlock, 'x'));
  const std::shared_ptr<Components> components = OpenVolume();
  Volume& volume = components->volume;
  const auto read = [&](const char* name) {
    const Inode train = Ok(volume.Lookup(index::kRoot, "train"))->inode;
    const Inode file = Ok(volume.Lookup(train, name))->inode;
    for (std::uint64_t at = 0; at < 9 * kBlock; at += kBlock) {
      const auto result = std::make_shared<std::promise<absl::Status>>();
      volume.Read(file, at, kBlock, [result](const auto& got) { result->set_value(got.status()); });
      Ok(result->get_future().get());
    }
  };
  read("2");
  CHECK(origin->read_bytes() == 9 * kBlock);
  read("0");
  CHECK(Eventually([&] { return CountsOf(*components).cached_files == 4; }));
  CHECK(origin->read_bytes() == 36 * kBlock);
}

}  // namespace
}  // namespace warmset::volume
