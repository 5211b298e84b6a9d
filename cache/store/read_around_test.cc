#include "cache/store/read_around.h"

#include <catch2/catch.hpp>
#include <numeric>
#include <random>

#include "cache/store/testing/test_store.h"

namespace warmset::store {
namespace {

// One segment with a block in each page. Counts what is read from the disk.
struct PackedSegment {
  void ReadBlocks(std::uint32_t count, bool shuffled) {
    std::vector<std::uint32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    if (shuffled) std::ranges::shuffle(order, std::mt19937(1));
    const auto read_disk = [this](std::uint64_t /*offset*/, std::span<char> out) {
      ++disk_reads;
      disk_bytes += out.size();
      return true;
    };
    PageBuffer page(kPageBytes);
    for (const std::uint32_t block : order) {
      const Extent extent{.segment = 1, .offset = block * 4096, .length = block_bytes};
      if (!around.Read(extent, extent.offset, page.bytes(), read_disk))
        read_disk(extent.offset, page.bytes());
    }
  }

  std::uint32_t block_bytes = 4096;
  ReadAround around{4 * kMiB};
  std::size_t disk_reads = 0;
  std::size_t disk_bytes = 0;
};

TEST_CASE_METHOD(PackedSegment, "Sixteen small blocks share a read, in order or if all fit") {
  const auto [count, shuffled] =
      GENERATE(table<std::uint32_t, bool>({{16'000, false}, {1024, true}}));
  block_bytes = GENERATE(3000, 4096);
  ReadBlocks(count, shuffled);
  CHECK(disk_reads == count / 16);
}

TEST_CASE_METHOD(PackedSegment, "Shuffled blocks that do not fit are read with little extra") {
  for (int round = 0; round < 4; ++round) {
    ReadBlocks(25'000, /*shuffled=*/true);
    around.DropUnused();
    around.DropUnused();
  }
  CHECK(disk_bytes < 1.1 * 100'000 * 4096);
}

TEST_CASE("A small block's neighbours are served from its read, and are verified", "[store]") {
  TestStore store(64 * kMiB);
  store.disks.front().read_around_bytes = 4 * kMiB;
  store.Open();
  const std::vector<TestBlock> blocks = Blocks(0, 16, 4096);
  REQUIRE(store.Fill(blocks).size() == 16);
  FlipBits(store.SegmentFiles().front(), 5 * 4096UL);
  REQUIRE(store.Hits(blocks[0]));

  SECTION("until the memory is trimmed") {
    store.files.AddBadSector(store.SegmentFiles().front(), 4096);
    CHECK(store.Hits(blocks[1]));
    store->TrimMemory();
    store->TrimMemory();
    CHECK(store.Hits(blocks[2]));
    CHECK_FALSE(store.Hits(blocks[1]));
  }
  SECTION("so that damage costs one block") {
    CHECK(store.CountHits(blocks) == 15);
    CHECK(store.Report().checksum_failures == 1);
  }
}

}  // namespace
}  // namespace warmset::store
