#include "cache/fetch/read_ahead.h"

#include <catch2/catch.hpp>
#include <random>
#include <set>

#include "base/config/units.h"

namespace warmset::fetch {
namespace {

// Reads a cold file, and records what would be fetched.
struct ColdFile {
  void Read(std::uint64_t offset, std::uint64_t size) {
    const bool missed = !blocks.contains(offset / kMiB);
    const ReadAhead::Advice advice = ahead.Observe(
        {file, file_bytes, offset, size, missed, now, /*unrequested=*/missed}, conditions);
    read_bytes += size;
    if (advice.load) loaded.push_back(*advice.load);
    finishes += advice.finishes_file ? 1 : 0;
    if (missed && advice.whole_blocks) blocks.insert(offset / kMiB);
    if (missed && !advice.whole_blocks) partial_bytes += size;
    for (const BlockRange run : advice.prefetch) {
      for (std::uint32_t block = run.first; block < run.end; ++block) blocks.insert(block);
    }
  }

  void ReadInOrder(std::uint64_t offset, std::uint64_t size, double bytes_per_second = 1e9) {
    constexpr std::uint64_t kPiece = 256 * kKiB;
    for (std::uint64_t at = offset; at < offset + size; at += kPiece) {
      Read(at, kPiece);
      now += absl::Seconds(kPiece / bytes_per_second);
    }
  }

  std::uint64_t Fetched() const { return blocks.size() * kMiB + partial_bytes; }
  std::uint64_t UnreadMiB() const { return (Fetched() - read_bytes) / kMiB; }

  ReadAhead ahead;
  Fetcher::Conditions conditions{absl::Milliseconds(50), /*max_ahead_bytes=*/kGiB, 100 * kGiB};
  absl::Time now = absl::UnixEpoch();
  std::uint64_t file = 1;
  std::uint64_t file_bytes = 4 * kGiB;
  std::set<std::uint32_t> blocks;
  std::vector<std::uint32_t> loaded;  // From the disk, ahead of the reader.
  std::uint64_t read_bytes = 0;
  std::uint64_t partial_bytes = 0;
  int finishes = 0;
};

TEST_CASE_METHOD(ColdFile, "A header costs one block") {
  ReadInOrder(0, 768 * kKiB);
  CHECK(Fetched() == kMiB);
}

TEST_CASE_METHOD(ColdFile, "A window that was lost is asked for again, once") {
  ReadInOrder(0, 256 * kMiB);
  blocks.clear();
  ReadInOrder(256 * kMiB, kMiB);
  CHECK(blocks.contains(257));
  CHECK(blocks.contains(300));
  blocks.clear();
  ReadInOrder(257 * kMiB, kMiB);
  CHECK_FALSE(blocks.contains(300));
}

TEST_CASE_METHOD(ColdFile, "Each of a hundred files that are read in turn gets a window") {
  for (std::uint64_t at = 0; at < 4 * kMiB; at += 256 * kKiB) {
    for (file = 1; file <= 100; ++file) {
      const ReadAhead::Advice advice =
          ahead.Observe({file, file_bytes, at, 256 * kKiB, /*missed=*/true, now}, conditions);
      if (!advice.prefetch.empty()) blocks.insert(file);
    }
  }
  CHECK(blocks.size() == 100);
}

TEST_CASE_METHOD(ColdFile, "A window follows the reader's rate and the origin's latency") {
  const auto [rate, latency_ms, least, most] = GENERATE(table<double, int, unsigned, unsigned>(
      {{1e7, 50, 56, 64}, {1e9, 50, 400, 450}, {1e9, 5, 250, 300}, {1e10, 200, 1016, 1024}}));
  conditions.latency = absl::Milliseconds(latency_ms);
  ReadInOrder(0, kGiB, rate);
  CHECK(UnreadMiB() >= least);
  CHECK(UnreadMiB() <= most);
}

TEST_CASE_METHOD(ColdFile, "A window ends with its file, which is finished once") {
  file_bytes = 21 * kMiB;
  ReadInOrder(0, file_bytes);
  CHECK(Fetched() == file_bytes);
  CHECK(finishes == 1);
}

TEST_CASE_METHOD(ColdFile, "Streams in one file are tracked separately, and share the maximum") {
  conditions.max_ahead_bytes = 16 * kMiB;
  conditions.room_bytes = 0;  // With room, two long streams would have the whole file fetched.
  for (std::uint64_t at = 0; at < 50 * kMiB; at += kMiB) {
    for (const std::uint64_t start : {std::uint64_t{0}, kGiB}) ReadInOrder(start + at, kMiB);
  }
  CHECK(blocks.size() == 116);
  CHECK(*blocks.rbegin() == 1024 + 57);
}

TEST_CASE_METHOD(ColdFile,
                 "Random reads fetch at most 64 times their bytes, in a file of any size") {
  file_bytes = GENERATE(64 * kMiB, kGiB, 64 * kGiB);
  const int reads = GENERATE(400, 20'000);
  std::mt19937_64 random(1);
  for (int read = 0; read < reads; ++read) Read(random() % (file_bytes / 4096) * 4096, 4096);
  CHECK(Fetched() <= 64 * read_bytes);
  if (32 * read_bytes >= file_bytes) CHECK(blocks.size() * kMiB == file_bytes);
}

TEST_CASE_METHOD(ColdFile, "Only a long stream's blocks are read from the disk ahead, each once") {
  file_bytes = 16 * kMiB;
  for (std::uint32_t block = 0; block < 16; ++block) blocks.insert(block);
  ReadInOrder(0, 7 * kMiB);
  CHECK(loaded.empty());
  ReadInOrder(7 * kMiB, 2 * kMiB);
  CHECK(loaded == std::vector<std::uint32_t>{9, 10, 11, 12});
  ReadInOrder(9 * kMiB, 7 * kMiB);
  CHECK(loaded == std::vector<std::uint32_t>{9, 10, 11, 12, 13, 14, 15});
}

TEST_CASE_METHOD(ColdFile, "A slow stream's blocks are not read from the disk ahead") {
  file_bytes = 16 * kMiB;
  for (std::uint32_t block = 0; block < 16; ++block) blocks.insert(block);
  ReadInOrder(0, file_bytes, /*bytes_per_second=*/1e7);
  CHECK(loaded.empty());
}

TEST_CASE_METHOD(ColdFile, "Bytes that miss twice are cached") {
  Read(kGiB, 4096);
  CHECK(blocks.empty());
  Read(kGiB, 4096);
  CHECK(blocks.size() == 1);
}

TEST_CASE_METHOD(ColdFile,
                 "Weights that are touched throughout are fetched whole, if there is room") {
  conditions.room_bytes = GENERATE(std::uint64_t{0}, 100 * kGiB);
  conditions.max_ahead_bytes = 64 * kMiB;
  for (const int tensor : {40, 3, 57, 21, 12}) ReadInOrder(tensor * 64 * kMiB, 64 * kMiB);
  CHECK((blocks.size() == 4096) == (conditions.room_bytes > 0));
}

TEST_CASE_METHOD(ColdFile, "A column costs at most 1.5 times its bytes") {
  const std::uint64_t chunk = GENERATE(1, 3, 12, 60) * kMiB;
  file_bytes = 600 * kMiB;
  Read(file_bytes - 65536, 65536);
  for (std::uint64_t at = 4096; at + chunk < file_bytes; at += 10 * chunk) ReadInOrder(at, chunk);
  CHECK(Fetched() <= read_bytes * 3 / 2);
}

TEST_CASE_METHOD(ColdFile, "A file that is read whole after its footer is cached whole") {
  file_bytes = 100 * kMiB;
  Read(file_bytes - 65536, 65536);
  ReadInOrder(0, file_bytes);
  CHECK(blocks.size() == 100);

  // The next such file is read ahead like any other.
  file = 2;
  blocks.clear();
  Read(file_bytes - 65536, 65536);
  ReadInOrder(0, 2 * kMiB);
  CHECK(blocks.size() == 100);
}

}  // namespace
}  // namespace warmset::fetch
