#include "cache/fetch/disk_read_ahead.h"

#include <catch2/catch.hpp>
#include <future>

#include "cache/store/testing/test_store.h"
#include "test/support.h"

namespace warmset::fetch {
namespace {

using Calls = store::FaultyFileSystem::Calls;

// Three stored blocks, and room to read two of them ahead.
struct StoredBlocks {
  static constexpr std::size_t kHalf = store::kBlockBytes / 2;

  StoredBlocks() {
    disk.Open();
    REQUIRE(disk.Fill(blocks).size() == blocks.size());
  }

  void Load(std::size_t block) {
    ahead.Load(*disk.operator->(), blocks[block].key(), store::kBlockBytes, now);
  }

  bool Serves(std::size_t block, std::size_t offset) {
    const auto taken = ahead.Take(blocks[block].key(), offset, kHalf);
    return taken &&
           std::ranges::equal(taken->bytes, blocks[block].bytes().bytes.subspan(offset, kHalf));
  }

  // The load stays in its disk read until `disk.files.Release()`.
  std::future<void> StartStalledLoad(std::size_t block) {
    disk.files.Stall(Calls::kReads);
    auto loading = std::async(std::launch::async, [this, block] { Load(block); });
    REQUIRE(test::Eventually([&] { return disk.files.stalled() > 0; }));
    return loading;
  }

  store::TestStore disk{64 * store::kMiB};
  std::vector<store::TestBlock> blocks = store::Blocks(0, 3, store::kBlockBytes);
  DiskReadAhead ahead{2 * kHugePageBytes};
  absl::Time now = Clock::Real().Now();
};

TEST_CASE_METHOD(StoredBlocks, "A block that was read ahead serves its parts in any order, once") {
  Load(0);
  disk.files.Fail(1, Calls::kReads);
  CHECK(Serves(0, kHalf));
  CHECK(Serves(0, 0));
  CHECK_FALSE(Serves(0, 0));
}

TEST_CASE_METHOD(StoredBlocks, "Blocks that were read ahead give up their room only when stale") {
  for (const std::size_t block : {0, 1, 2}) Load(block);
  CHECK_FALSE(Serves(2, 0));
  CHECK(Serves(0, 0));
  now += absl::Seconds(2);
  Load(2);
  CHECK(Serves(2, 0));
  CHECK_FALSE(Serves(1, 0));
}

TEST_CASE_METHOD(StoredBlocks, "A damaged block is not read ahead, and takes no room") {
  store::FlipBits(disk.SegmentFiles().front(), kHalf);
  for (const std::size_t block : {0, 1, 2}) Load(block);
  CHECK_FALSE(ahead.Take(blocks[0].key(), 0, 1));
  CHECK(Serves(1, 0));
  CHECK(Serves(2, 0));
}

TEST_CASE_METHOD(StoredBlocks, "A reader waits for a block that is being read ahead") {
  now += absl::Hours(1);  // So that the reader does not give up on a slow machine.
  std::future<void> loading = StartStalledLoad(0);
  auto served = std::async(std::launch::async, [this] { return Serves(0, 0); });
  CHECK(served.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  disk.files.Release();
  loading.get();
  CHECK(served.get());
}

TEST_CASE_METHOD(StoredBlocks, "A reader gives up on a block that a hung disk is reading ahead") {
  std::future<void> loading = StartStalledLoad(0);
  ahead.DropStale(now + absl::Hours(1));
  CHECK_FALSE(Serves(0, 0));
  disk.files.Release();
  loading.get();
  CHECK(Serves(0, 0));
}

}  // namespace
}  // namespace warmset::fetch
