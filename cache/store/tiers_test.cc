#include <atomic>
#include <catch2/catch.hpp>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "base/files.h"
#include "cache/store/moves.h"
#include "cache/store/testing/test_store.h"

namespace warmset::store {
namespace {

using test::Eventually;

TEST_CASE("ChooseMove promotes data in use and demotes idle data", "[tiers]") {
  const std::vector<DiskOptions> disks = {{.tier = "memory", .only_when_named = true},
                                          {.tier = "ssd"},
                                          {.tier = "ssd"},
                                          {.tier = "hdd"}};
  const absl::Time now = absl::FromUnixSeconds(1'000'000);
  std::vector<DiskUsage> usages;
  usages.reserve(disks.size());
  for (const DiskOptions& disk : disks) usages.push_back({&disk, 1000, 100});
  const auto put = [&](std::size_t disk, const Owner& owner, absl::Duration idle_for = {}) {
    usages[disk].owners.push_back({owner, now - idle_for, 1, 10});
  };
  const auto choice = [&]() -> std::string {
    const std::optional<Move> move = ChooseMove(usages, now);
    if (!move) return "nothing";
    return fmt::format("{} from {} to {}{}", move->owner, move->from, move->to,
                       move->scope == EvictionScope::kIdle ? ", evicting" : "");
  };

  SECTION("nothing moves within a tier, or while it is not in use") {
    put(2, {.name = "hot", .in_use = true});
    put(3, {.name = "pinned", .pinned = true});
    put(3, {.name = "idle"}, absl::Hours(1));
    put(0, {.name = "idle"}, absl::Hours(1));
    CHECK(choice() == "nothing");
  }
  SECTION("data moves into its owner's tier, and out of a tier that is no longer named") {
    put(0, {.name = "a", .pinned = true, .tier = "hdd"});
    CHECK(choice() == "a from 0 to 3");
    usages[0].owners[0].owner.tier = "";
    CHECK(choice() == "a from 0 to 1");
    usages[0].owners[0].owner.tier = "tape";
    CHECK(choice() == "nothing");
  }
  SECTION("data moves up into free space, and then displaces the longest idle owner") {
    put(3, {.name = "hot", .in_use = true});
    put(1, {.name = "busy", .in_use = true});
    put(1, {.name = "pinned", .pinned = true}, absl::Hours(9));
    put(1, {.name = "restarting"}, absl::Seconds(5));
    CHECK(choice() == "hot from 3 to 1");
    usages[1].room_bytes = 0;
    CHECK(choice() == "hot from 3 to 2");
    usages[2].room_bytes = 0;
    CHECK(choice() == "nothing");
    put(1, {.name = "old"}, absl::Hours(1));
    put(1, {.name = "older"}, absl::Hours(2));
    CHECK(choice() == "older from 1 to 3");
    usages[3].room_bytes = 0;
    CHECK(choice() == "hot from 3 to 1, evicting");
  }
}

struct TwoTiers {
  static constexpr std::size_t kSsd = 0;
  static constexpr std::size_t kHdd = 1;

  TwoTiers() {
    store.UseMemory();
    const std::string root = store.path();
    store.disks.resize(2, store.disks.front());
    store.disks[kSsd].tier = "ssd";
    store.disks[kHdd].tier = "hdd";
    store.disks[kHdd].capacity_bytes = 32 * kMiB;
    for (DiskOptions& disk : store.disks) disk.path = root + "/" + disk.tier;
    store.Open();
  }

  std::uint64_t DataOn(std::size_t disk) const {
    std::uint64_t bytes = 0;
    const std::string directory = store.disks[disk].path + "/segments/";
    for (const std::string& name : test::Ok(ListDirectory(directory))) {
      bytes += AllocatedBytes(directory + name);
    }
    return bytes;
  }

  // True if no segment on the slow disk begins with one of `blocks`.
  bool AreOnSsd(const std::vector<TestBlock>& blocks) const {
    const std::string directory = store.disks[kHdd].path + "/segments/";
    for (const std::string& name : test::Ok(ListDirectory(directory))) {
      const absl::StatusOr<std::string> data = ReadFile(directory + name, 2 * kMiB);
      if (!data.ok()) return false;  // The segment has just been moved.
      for (const TestBlock& block : blocks) {
        const SharedBytes start = block.bytes();
        if (data->starts_with(std::string_view(start.bytes.data(), 64))) return false;
      }
    }
    return true;
  }

  TestStore store{12 * kMiB};
};

TEST_CASE_METHOD(TwoTiers, "Idle data swaps tiers with data in use", "[tiers]") {
  const std::vector<TestBlock> old = Blocks(0, 160);
  const std::vector<TestBlock> hot = Blocks(1000, 128);
  REQUIRE(store.Fill(old, "old").size() == old.size());
  REQUIRE(DataOn(kHdd) == 0);
  store->SetOwner({.name = "hot", .in_use = true});
  REQUIRE(store.Fill(hot, "hot").size() == hot.size());
  CHECK(store.CountHits(old) == old.size());
  REQUIRE_FALSE(AreOnSsd(hot));

  store.clock.Advance(kIdleBeforeMoving);
  REQUIRE(Eventually([&] { return AreOnSsd(hot); }));
  CHECK(store.CountHits(old) == old.size());
  CHECK(DataOn(kSsd) + DataOn(kHdd) < 20 * kMiB);
  CHECK(store.CountHits(hot) == hot.size());
}

TEST_CASE_METHOD(TwoTiers, "No read misses while blocks move, at the very limit of a budget",
                 "[tiers]") {
  Owner owner{.name = "a", .in_use = true, .budget_bytes = 2 * kMiB};
  store->SetOwner(owner);
  const std::vector<TestBlock> blocks = store.Fill(Blocks(0, 40));
  REQUIRE(blocks.size() == 32);

  std::atomic<bool> over = false;
  std::future<std::size_t> misses = std::async(std::launch::async, [&] {
    std::size_t count = 0;
    while (!over) {
      for (const TestBlock& block : blocks) {
        count += !store->Contains(block.key()) || !store.Hits(block, 0, 1);
      }
    }
    return count;
  });
  {
    const absl::Cleanup end = [&] { over = true; };
    for (std::size_t trip = 1; trip <= 40; ++trip) {
      owner.tier = trip % 2 == kHdd ? "hdd" : "";
      store->SetOwner(owner);
      REQUIRE(Eventually([&] { return DataOn(1 - trip % 2) == 0; }));
    }
  }
  CHECK(misses.get() == 0);
  CHECK(store.CountHits(blocks) == blocks.size());

  owner.budget_bytes = kMiB;
  store->SetOwner(owner);
  store->Flush();
  CHECK(DataOn(kSsd) <= kMiB);
}

TEST_CASE_METHOD(TwoTiers, "A move does not restore a block that was erased during it", "[tiers]") {
  const std::vector<TestBlock> blocks = Blocks(0, 8);
  REQUIRE(store.Fill(blocks).size() == blocks.size());
  // Stall the mover after it has found the first block, while it reads that block.
  store.files.Stall(FaultyFileSystem::Calls::kReads);
  store->SetOwner({.name = "a", .pinned = true, .tier = "hdd"});
  REQUIRE(Eventually([&] { return store.files.stalled() == 1; }));
  store->Erase(KeysOf({blocks[0]}));
  store->Flush();
  store.files.Release();
  REQUIRE(Eventually([&] { return DataOn(kSsd) == 0; }));
  CHECK_FALSE(store.Hits(blocks[0]));
  CHECK(store.CountHits(blocks) == blocks.size() - 1);
}

TEST_CASE_METHOD(TwoTiers, "An unreadable block does not stop a move", "[tiers]") {
  const std::vector<TestBlock> blocks = Blocks(0, 40);
  REQUIRE(store.Fill(blocks).size() == blocks.size());
  store.files.AddBadSector(store.SegmentFiles().back(), GENERATE(0, 100 * kKiB));
  store->SetOwner({.name = "a", .pinned = true, .tier = "hdd"});
  REQUIRE(Eventually([&] { return DataOn(kSsd) == 0; }));
  CHECK(store.CountHits(blocks) == blocks.size() - 1);
  CHECK(store.Report().fault.empty());
}

TEST_CASE_METHOD(TwoTiers, "Idle data on any disk is evicted before data in use", "[tiers]") {
  store->SetOwner({.name = "busy", .in_use = true, .tier = "ssd"});
  const std::vector<TestBlock> busy = store.Fill(Blocks(0, 200), "busy");
  const std::vector<TestBlock> idle = store.Fill(Blocks(1000, 520), "idle");
  REQUIRE(idle.size() < 520);
  store->SetOwner({.name = "new", .in_use = true});
  CHECK(store.Fill(Blocks(2000, 64), "new").size() == 64);
  CHECK(store.CountHits(busy) == busy.size());
  CHECK(store.CountHits(idle) < idle.size());
}

TEST_CASE_METHOD(TwoTiers, "Shares are fair over all disks together", "[tiers]") {
  store->SetOwner({.name = "small", .in_use = true, .tier = "ssd"});
  const std::vector<TestBlock> small = store.Fill(Blocks(0, 200), "small");
  store->SetOwner({.name = "large", .in_use = true});
  CHECK(store.Fill(Blocks(1000, 600), "large").size() < 512);
  CHECK(store.CountHits(small) == small.size());
}

TEST_CASE_METHOD(TwoTiers, "Data on an offline disk does not count against a budget", "[tiers]") {
  store->SetOwner({.name = "a", .pinned = true, .budget_bytes = 2 * kMiB});
  const std::vector<TestBlock> blocks = store.Fill(Blocks(0, 32));
  store.files.Fail(1, FaultyFileSystem::Calls::kReads);
  REQUIRE(store.CountHits(blocks) == 0);
  REQUIRE_FALSE(store.Report().fault.empty());
  CHECK(store.Fill(Blocks(0, 40)).size() == 32);
  CHECK(DataOn(kHdd) == 2 * kMiB);
}

TEST_CASE_METHOD(TwoTiers, "After a disk recovers, each block is stored and charged once",
                 "[tiers]") {
  store.disks[kHdd].tier = "ssd";  // So that nothing moves.
  const std::vector<TestBlock> blocks = Blocks(0, 32);
  REQUIRE(store.Fill(blocks).size() == blocks.size());
  store.disks[kSsd].timeout = absl::Seconds(1);
  store.Open();
  store->SetOwner({.name = "a", .pinned = true, .budget_bytes = 4 * kMiB});
  REQUIRE(Eventually([&] { return store.CountHits(blocks) == blocks.size(); }));

  store.files.Fail(1, FaultyFileSystem::Calls::kReads);
  REQUIRE(store.CountHits(blocks) == 0);
  REQUIRE(store.Fill(blocks).size() == blocks.size());
  REQUIRE(DataOn(kHdd) >= 2 * kMiB);
  store.files.Fail(0);

  REQUIRE(Eventually([&] { return DataOn(kSsd) + DataOn(kHdd) == 2 * kMiB; }));
  store->Flush();
  CHECK(store.CountHits(blocks) == blocks.size());
  CHECK(store.Fill(Blocks(100, 40)).size() == 32);
}

TEST_CASE_METHOD(TwoTiers, "Erasing duplicates after a restart keeps a readable copy", "[tiers]") {
  const std::vector<DiskOptions> both = store.disks;
  const std::vector<TestBlock> blocks = Blocks(0, 2560, 4 * kKiB);  // Several steps' worth.
  REQUIRE(store.Fill(blocks).size() == blocks.size());
  store.Close();
  store.files.AddBadSector(store.SegmentFiles().front(), 0);
  store.disks = {both[kHdd]};
  store.Open();
  REQUIRE(store.Fill(blocks).size() == blocks.size());
  const std::vector<TestBlock> alone = Blocks(5000, 16);
  REQUIRE(store.Fill(alone, "b").size() == alone.size());

  store.disks = both;
  store.Open();
  // The slow disk keeps only the segment with the readable copy, and the segment of "b".
  REQUIRE(Eventually([&] { return DataOn(kHdd) <= 2 * kMiB; }));
  CHECK(store.CountHits(blocks) == blocks.size());
  CHECK(store.CountHits(alone) == alone.size());
}

TEST_CASE_METHOD(TwoTiers, "Compacting on one disk evicts nothing from another", "[tiers]") {
  store.disks[kHdd].tier = "ssd";  // So that nothing moves.
  store.Open();
  store->SetOwner({.name = "a", .in_use = true, .budget_bytes = 14 * kMiB});
  // A batch is written in the order of its keys. One at a time, the erased blocks share a segment.
  for (const TestBlock& block : Blocks(0, 32)) test::Ok(store.Write(block));
  REQUIRE(store.Fill(Blocks(32, 192)).size() == 192);
  store->Erase(KeysOf(Blocks(16, 10)));
  store->Flush();

  store.files.Slow(absl::Milliseconds(5));
  auto write = std::async(std::launch::async, [&] { return store.Write(TestBlock{1000}); });
  for (std::uint64_t nudge = 1;
       write.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready; ++nudge) {
    store->SetOverhead(store.disks[kHdd].path, nudge);  // Makes that disk enforce budgets.
  }
  CHECK(write.get().ok());
  CHECK(store->Report()[kHdd].evicted_bytes == 0);
}

}  // namespace
}  // namespace warmset::store
