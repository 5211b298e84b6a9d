#include "cache/store/store.h"

#include <catch2/catch.hpp>
#include <map>
#include <random>

#include "base/files.h"
#include "cache/store/layout.h"
#include "cache/store/testing/test_store.h"

namespace warmset::store {
namespace {

using Catch::Contains;

TEST_CASE("A block never touches more pages than its size needs", "[store]") {
  CHECK(PackAfter(100, 3996) == 100);
  CHECK(PackAfter(100, 3997) == 4096);
  CHECK(PackAfter(100, 4096) == 4096);
  CHECK(PackAfter(100, 4097) == 100);
  CHECK(PackAfter(8192, kBlockBytes) == 8192);
}

TEST_CASE("Any range of a block reads back, before and after a restart", "[store]") {
  TestStore store(64 * kMiB);
  store.Open();
  std::vector<TestBlock> blocks;
  for (const std::size_t size : {1, 100, 4095, 4096, 4097, 9000, 110'000, 1'048'575, 1'048'576}) {
    blocks.push_back({blocks.size(), size});
  }
  const std::uint64_t revision = store->Revision();
  REQUIRE(store.Fill(blocks).size() == blocks.size());
  CHECK(store->Revision() > revision);
  if (GENERATE(false, true)) store.Open();

  for (const TestBlock& block : blocks) {
    CAPTURE(block.size);
    CHECK(store->Contains(block.key()));
    CHECK(store.Hits(block));
    CHECK(store.Hits(block, block.size - 1, 1));
    CHECK(store.Hits(block, block.size, 0));
    CHECK_FALSE(store.Hits(block, 1, block.size));
    if (block.size > 8193) CHECK(store.Hits(block, 4095, 4098));
  }
  CHECK_FALSE(store.Hits({.number = 99}));
  CHECK(store.Report().checksum_failures == 0);
}

TEST_CASE("An empty or oversized block is refused", "[store]") {
  TestStore store(8 * kMiB);
  store.Open();
  CHECK(absl::IsInvalidArgument(store.Write(TestBlock{1, 0})));
  CHECK(absl::IsInvalidArgument(store.Write(TestBlock{1, kBlockBytes + 1})));
}

TEST_CASE("Small files are packed", "[store]") {
  TestStore store(1024 * kMiB);
  store.Open();
  store.files.Stall();  // So that the writes form one batch, however slow this thread is.
  for (const TestBlock& block : Blocks(0, 2000, 500)) {
    store->Write(block.key(), block.bytes(), "a", [](const absl::Status&) {});
  }
  store.files.Release();
  store->Flush();
  CHECK(store.CountHits(Blocks(0, 2000, 500)) == 2000);
  CHECK(AllocatedBytes(store.path() + "/segments") < 2000 * 550);
}

TEST_CASE("Random operations agree with a reference model", "[store]") {
  const std::uint64_t seed = test::NumberFromEnvironment("WARMSET_SEED", 1) + GENERATE(0, 1000);
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  // Three pinned owners whose budgets fit in the cache together, so there is compaction but no
  // eviction.
  TestStore store(16 * kMiB);
  const std::vector<std::string> owners = {"a", "b", "c"};
  const auto open = [&] {
    store.Open();
    for (const std::string& name : owners) {
      store->SetOwner({.name = name, .in_use = true, .pinned = true, .budget_bytes = 4 * kMiB});
    }
  };
  const auto some = [&](std::size_t max_blocks) {
    std::vector<TestBlock> blocks(1 + random() % max_blocks);
    for (TestBlock& block : blocks) {
      block.number = random() % 600;
      block.size = 1 + block.number * 7919 % (block.number % 50 == 0 ? kBlockBytes : 60 * kKiB);
    }
    return blocks;
  };

  std::map<std::uint64_t, std::string> model;  // The owner of each block that should be there.
  open();
  for (int step = 0; step < 250; ++step) {
    CAPTURE(step);
    const std::string& owner = owners[random() % owners.size()];
    if (const auto choice = random() % 100; choice < 65) {
      for (const TestBlock& block : store.Fill(some(20), owner)) model[block.number] = owner;
    } else if (choice < 93) {
      const std::vector<TestBlock> blocks = some(60);
      store->Erase(KeysOf(blocks));
      store->Flush();
      for (const TestBlock& block : blocks) model.erase(block.number);
    } else if (choice < 95) {
      store->Evict(owner);
      std::erase_if(model, [&](const auto& held) { return held.second == owner; });
    } else {
      open();
    }
    for (const TestBlock& block : some(20)) {
      const std::size_t offset = random() % block.size;
      const bool expected = model.contains(block.number);
      REQUIRE(store->Contains(block.key()) == expected);
      REQUIRE(store.Hits(block, offset, 1 + random() % (block.size - offset)) == expected);
    }
    REQUIRE(AllocatedBytes(store.path()) <= 16 * kMiB);
  }
  CHECK(model.size() > 50);
  CHECK(store.Report().checksum_failures == 0);
}

TEST_CASE("Erasing all of a segment's blocks deletes its file", "[store]") {
  TestStore store(16 * kMiB);
  store.Open();
  const std::vector<TestBlock> blocks = store.Fill(Blocks(0, 40));
  REQUIRE(store.SegmentFiles().size() == 3);
  const std::uint64_t revision = store->Revision();
  store->Erase(KeysOf(blocks));
  store->Flush();
  CHECK(store.SegmentFiles().empty());
  CHECK(store->Revision() > revision);
}

TEST_CASE("Writes go to the first disk that matches the owner's tier and has room", "[store]") {
  TestStore store(8 * kMiB);
  store.disks.resize(3, store.disks.front());
  store.disks[0].tier = "memory";
  store.disks[0].only_when_named = true;
  store.disks[1].path = store.directory / "ssd";
  store.disks[2].path = store.directory / "hdd";
  store.Open();
  const auto data_on = [&](int disk) {
    return AllocatedBytes(store.disks[disk].path + "/segments");
  };

  SECTION("spilling over, within one budget") {
    store->SetOwner({.name = "a", .in_use = true, .budget_bytes = 10 * kMiB});
    const std::vector<TestBlock> accepted = store.Fill(Blocks(0, 200));
    CHECK(accepted.size() == 160);
    CHECK(store.CountHits(accepted) == 160);
    CHECK(data_on(0) < 64 * kKiB);
    CHECK(data_on(1) > 6 * kMiB);
    CHECK_THAT(store.Write(TestBlock{999}).ToString(), Contains("budget"));
    store->Evict("a");
    CHECK(store.CountHits(accepted) == 0);
  }
  SECTION("by the name of a tier") {
    store->SetOwner({.name = "a", .tier = "memory"});
    CHECK(store.Fill(Blocks(0, 16)).size() == 16);
    CHECK(data_on(0) >= kMiB);
    store->SetOwner({.name = "a", .tier = "tape"});
    CHECK_THAT(store.Write(TestBlock{99}).ToString(),
               Contains("no cache disk in the tier \"tape\""));
  }
}

TEST_CASE("A store with no disks misses reads and refuses writes", "[store]") {
  TestStore store(0);
  store.disks.clear();
  store.Open();
  CHECK(absl::IsResourceExhausted(store.Write(TestBlock{1})));
  CHECK_FALSE(store.Hits({1}));
}

TEST_CASE("A directory that another store has open is refused", "[store]") {
  TestStore store(8 * kMiB);
  store.Open();
  CHECK(absl::IsUnavailable(Store::Open(store.disks, store.clock).status()));
}

std::uint64_t AnonymousMiB() {
  const std::string status = test::Ok(ReadFile("/proc/self/status"));
  return std::stoull(status.substr(status.find("RssAnon:") + 8)) / 1024;
}

TEST_CASE("A store with a million blocks reopens and serves them", "[.soak]") {
  constexpr std::uint64_t kCount = 1'000'000;
  constexpr std::uint64_t kAtOnce = 10'000;
  TestStore store(16'384 * kMiB);
  store.Open();
  absl::Time start = absl::Now();
  const auto lap = [&] {
    const absl::Time earlier = std::exchange(start, absl::Now());
    return absl::ToDoubleSeconds(start - earlier);
  };
  for (std::uint64_t first = 0; first < kCount; first += kAtOnce) {
    REQUIRE(store.Fill(Blocks(first, kAtOnce, 1000)).size() == kAtOnce);
    if (first == kCount / 10) fmt::print("memory at a tenth: {} MiB\n", AnonymousMiB());
  }
  const std::string map = store.path() + "/map/data.mdb";
  fmt::print("written in {:.1f} s; memory: {} MiB; map: {} bytes a block\n", lap(), AnonymousMiB(),
             AllocatedBytes(map) / kCount);

  store.Close();
  REQUIRE(posix_fadvise(test::Ok(OpenFile(map, O_RDONLY)).get(), 0, 0, POSIX_FADV_DONTNEED) == 0);
  lap();
  store.Open();
  CHECK(store.Hits({kCount / 2, 1000}));
  fmt::print("opened, with the map out of memory, and first read in {:.3f} s\n", lap());
  CHECK(store.CountHits(Blocks(kCount - kAtOnce, kAtOnce, 1000)) == kAtOnce);
}

}  // namespace
}  // namespace warmset::store
