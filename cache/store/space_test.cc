#include <sched.h>
#include <sys/mount.h>

#include <algorithm>
#include <atomic>
#include <catch2/catch.hpp>
#include <future>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "base/files.h"
#include "cache/store/eviction.h"
#include "cache/store/testing/test_store.h"

namespace warmset::store {
namespace {

using Catch::Contains;
using test::Eventually;
using test::Ok;

EvictionCandidate Idle(const char* name, int last_use) {
  return {.owner = name, .last_use = absl::FromUnixSeconds(last_use), .bytes = 50};
}

EvictionCandidate Busy(const char* name, std::uint64_t bytes) {
  return {.owner = name, .in_use = true, .bytes = bytes, .newest_bytes = 10};
}

EvictionCandidate Pinned(const char* name, std::uint64_t bytes) {
  return {.owner = name, .pinned = true, .bytes = bytes, .newest_bytes = 10};
}

TEST_CASE("ChooseVictim evicts idle owners first, then busy ones, then pinned ones", "[eviction]") {
  struct Case {
    const char* rule;
    std::vector<EvictionCandidate> candidates;
    EvictionScope scope;
    std::string victim;
  };
  using enum EvictionScope;
  const std::vector<Case> cases = {
      {"there are no candidates", {}, kAny, ""},
      {"a writer never evicts itself", {Busy("me", 900)}, kFairShare, ""},
      {"an idle writer never evicts itself", {Idle("me", 1)}, kIdle, ""},
      {"the longest idle goes first", {Idle("a", 5), Idle("b", 2), Idle("c", 9)}, kIdle, "b"},
      {"idle goes before busy", {Busy("a", 900), Idle("b", 9)}, kFairShare, "b"},
      {"kIdle evicts no busy owner", {Busy("a", 900)}, kIdle, ""},
      {"kFairShare evicts the largest busy owner",
       {Busy("a", 90), Busy("b", 200)},
       kFairShare,
       "b"},
      {"a victim may shrink to the writer's size",
       {Busy("a", 61), Busy("me", 50)},
       kFairShare,
       "a"},
      {"a victim may not shrink below the writer's size",
       {Busy("a", 60), Busy("me", 50)},
       kFairShare,
       ""},
      {"kFairShare skips pinned data", {Pinned("a", 900), Busy("b", 90)}, kFairShare, "b"},
      {"kFairShare skips pinned data even if it is all there is",
       {Pinned("a", 900)},
       kFairShare,
       ""},
      {"over capacity, busy goes before pinned", {Pinned("a", 900), Busy("b", 10)}, kAny, "b"},
      {"over capacity, the largest pinned owner goes last",
       {Pinned("a", 20), Pinned("b", 90)},
       kAny,
       "b"},
  };
  for (const Case& row : cases) {
    CAPTURE(row.rule);
    const EvictionCandidate* victim = ChooseVictim(row.candidates, {row.scope, "me", 51});
    CHECK((victim == nullptr ? "" : victim->owner) == row.victim);
  }
}

TEST_CASE("Epochs over twice the cache hit about half, and an idle dataset is evicted", "[space]") {
  const bool shuffled = GENERATE(false, true);
  TestStore store(32 * kMiB);
  store.Open();
  store->SetOwner({.name = "a", .in_use = true});
  std::vector<TestBlock> dataset = Blocks(0, 1024);
  for (int epoch = 0; epoch < 5; ++epoch) {
    if (shuffled) std::ranges::shuffle(dataset, std::mt19937(epoch));
    int hits = 0;
    for (const TestBlock& block : dataset) {
      if (store.Hits(block)) {
        ++hits;
      } else {
        store->NoteMiss(block.key(), block.size, "a");
        store->Write(block.key(), block.bytes(), "a", [](const absl::Status&) {});
      }
    }
    store->Flush();
    CAPTURE(shuffled, epoch);
    if (epoch > 0) CHECK(hits > 1024 * 0.47);
  }
  CHECK(store.Report().evicted_bytes == 0);
  CHECK_THAT(store.Write(TestBlock{5000}).ToString(), Contains("its capacity is 33554432 bytes"));

  store->SetOwner({.name = "a"});
  store->SetOwner({.name = "b", .in_use = true});
  const std::vector<TestBlock> next = Blocks(10'000, 448);
  CHECK(store.Fill(next, "b").size() == next.size());
  CHECK(store.CountHits(next) == next.size());
  CHECK(store.Report().evicted_bytes > 26 * kMiB);
}

TEST_CASE("Busy owners end with even shares of the space that is not pinned", "[space]") {
  TestStore store(24 * kMiB);
  store.Open();
  store->SetOwner({.name = "pinned", .pinned = true});
  store->SetOwner({.name = "a", .in_use = true});
  store->SetOwner({.name = "b", .in_use = true});
  const std::vector<TestBlock> pinned = store.Fill(Blocks(0, 192), "pinned");
  for (int round = 0; round < 2; ++round) {
    store.Fill(Blocks(1000, 200), "a");
    store.Fill(Blocks(2000, 200), "b");
  }
  CHECK(store.CountHits(pinned) == 192);
  CHECK(store.CountHits(Blocks(1000, 200)) >= 64);
  CHECK(store.CountHits(Blocks(2000, 200)) >= 64);
}

TEST_CASE("The order of last use survives a restart", "[space]") {
  TestStore store(16 * kMiB);
  store.Open();
  const std::vector<TestBlock> a = store.Fill(Blocks(0, 96), "a");
  store.clock.Advance(absl::Hours(1));
  const std::vector<TestBlock> b = store.Fill(Blocks(1000, 96), "b");
  store.clock.Advance(absl::Hours(1));
  store->SetOwner({.name = "a", .in_use = true});
  store.Open();

  CHECK(store.Fill(Blocks(2000, 96), "c").size() == 96);
  CHECK(store.CountHits(a) == 96);
  CHECK(store.CountHits(b) < 96);
}

TEST_CASE("A budget is enforced, also after it is lowered or raised", "[space]") {
  TestStore store(32 * kMiB);
  store.Open();
  const std::vector<TestBlock> dataset = Blocks(0, 100);
  store->SetOwner({.name = "a", .in_use = true, .budget_bytes = 4 * kMiB});
  CHECK(store.Fill(dataset).size() == 64);
  CHECK_THAT(store.Write(TestBlock{500}).ToString(), Contains("budget of 4194304 bytes"));

  store->SetOwner({.name = "a", .in_use = true, .budget_bytes = 2 * kMiB});
  store->Flush();
  CHECK(store.CountHits(dataset) == 32);

  store->SetOwner({.name = "a", .in_use = true, .budget_bytes = 8 * kMiB});
  CHECK(store.Write(TestBlock{500}).ok());
}

TEST_CASE("A cache shrinks to a lowered capacity", "[space]") {
  TestStore store(32 * kMiB);
  store.Open();
  const std::vector<TestBlock> blocks = store.Fill(Blocks(0, 400));
  SECTION("when it is opened again") {
    store.disks.front().capacity_bytes = 8 * kMiB;
    store.Open();
  }
  SECTION("when files beside it grow, even if its data is pinned") {
    store->SetOwner({.name = "a", .pinned = true});
    store->SetOverhead(store.path(), 24 * kMiB);
  }
  store->Flush();
  CHECK(AllocatedBytes(store.path()) <= 8 * kMiB);
  CHECK(store.Report().capacity_bytes == 8 * kMiB);
  CHECK(store.CountHits(blocks) >= 96);
}

TEST_CASE("A map that is larger than a lowered capacity is deleted", "[space]") {
  TestStore store(1024 * kMiB);
  store.Open();
  store.Fill(Blocks(0, 20'000, 10));
  REQUIRE(AllocatedBytes(store.path() + "/map") > kMiB);
  store.disks.front().capacity_bytes = kMiB;
  store.Open();
  CHECK(store.Write(TestBlock{1}).ok());
  CHECK(AllocatedBytes(store.path()) <= kMiB);
}

TEST_CASE("Dead space is used again, and no read misses meanwhile", "[space]") {
  TestStore store(16 * kMiB);
  store.Open();
  store->SetOwner({.name = "a", .in_use = true});
  std::vector<TestBlock> live;
  std::vector<TestBlock> dead;
  for (const TestBlock& block : store.Fill(Blocks(0, 300))) {
    (block.number % 4 == 0 ? live : dead).push_back(block);
  }
  store->Erase(KeysOf(dead));

  store.files.Slow(absl::Microseconds(300));  // Lets a block move during a read.
  std::atomic<bool> done = false;
  std::vector<std::future<bool>> readers(8);
  for (auto& reader : readers) {
    reader = std::async(std::launch::async, [&] {
      while (!done) {
        if (store.CountHits(live) != live.size()) return false;
      }
      return true;
    });
  }
  const std::size_t accepted = store.Fill(Blocks(1000, 300)).size();
  done = true;
  for (auto& reader : readers) CHECK(reader.get());
  CHECK(accepted >= dead.size() - 16);
  CHECK(store.Report().evicted_bytes == 0);
  CHECK(store.Report().checksum_failures == 0);
}

TEST_CASE("A block that cannot be read does not stop compaction permanently", "[space]") {
  TestStore store(8 * kMiB);
  store.Open();
  store->SetOwner({.name = "a", .in_use = true, .budget_bytes = kMiB});
  const std::vector<TestBlock> blocks = Blocks(0, 16);
  REQUIRE(store.Fill(blocks).size() == blocks.size());
  store->Erase(KeysOf(Blocks(4, 12)));
  store.files.AddBadSector(store.SegmentFiles().front(), 0);

  CHECK(absl::IsUnavailable(store.Write(TestBlock{100})));
  CHECK(store.Write(TestBlock{100}).ok());
  CHECK(store.CountHits(blocks) == 3);
}

TEST_CASE("A prewarm still fits when a quarter of its files are replaced", "[space]") {
  TestStore store(32 * kMiB);
  store.Open();
  store->SetOwner({.name = "a", .pinned = true, .budget_bytes = 9 * kMiB});
  std::vector<TestBlock> live;
  std::vector<TestBlock> dead;
  for (const TestBlock& block : store.Fill(Blocks(0, 128))) {
    (block.number % 4 == 0 ? dead : live).push_back(block);
  }
  store->Erase(KeysOf(dead));
  CHECK(store.Fill(Blocks(1000, 32)).size() == 32);
  CHECK(store.CountHits(live) == 96);
}

TEST_CASE("64 threads that write five times the cache never take it past its cap", "[space]") {
  constexpr std::size_t kCapacity = 8 * kMiB;
  const std::size_t size = GENERATE(3000, 110'000, kBlockBytes);
  CAPTURE(size);
  TestStore store(kCapacity);
  if (size < kPageBytes) store.UseMemory();
  store.Open();

  // The owners are idle, so each evicts the others while they are being read.
  const std::size_t each = 5 * kCapacity / 64 / size + 1;
  std::vector<std::future<std::size_t>> threads(64);
  for (std::size_t thread = 0; thread < threads.size(); ++thread) {
    threads[thread] = std::async(std::launch::async, [&, thread] {
      std::size_t hits = 0;
      for (std::size_t done = 0; done < each; done += 16) {
        const auto blocks = Blocks(thread * 1000 + done, std::min<std::size_t>(16, each), size);
        hits += store.CountHits(store.Fill(blocks, std::to_string(thread % 8)));
      }
      return hits;
    });
  }
  std::uint64_t max_bytes = 0;
  std::size_t hits = 0;
  for (auto& thread : threads) {
    do {
      max_bytes = std::max(max_bytes, AllocatedBytes(store.path()));
    } while (thread.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready);
    hits += thread.get();
  }
  CHECK(max_bytes <= kCapacity);
  CHECK(max_bytes > kCapacity / 2);
  CHECK(hits > 0);
  CHECK(store.Report().evicted_bytes > 3 * kCapacity);
  CHECK(store.Report().checksum_failures == 0);
  CHECK(store.Report().used_bytes >= AllocatedBytes(store.path()));
}

TEST_CASE("The map counts against the cap when it is larger than the data", "[space]") {
  TestStore store(2 * kMiB);
  store.Open();
  store->SetOwner({.name = "a", .in_use = true});
  const std::size_t accepted = store.Fill(Blocks(0, 8000, 20)).size();
  CHECK(accepted > 1000);
  CHECK(accepted < 8000);
  CHECK(AllocatedBytes(store.path()) <= 2 * kMiB);
}

TEST_CASE("An owner that is not set after a restart is evicted after a grace period", "[space]") {
  TestStore store(8 * kMiB);
  store.Open();
  REQUIRE(store.Fill(Blocks(0, 32)).size() == 32);
  store.disks.front().keep_free_bytes = 4 * kMiB;
  store.disks.front().timeout = absl::Milliseconds(120);
  store.files.SetFreeBytes(0);
  store.Open();
  CHECK(Eventually([&] { return store.SegmentFiles().empty(); }));
}

// A store on a real file system of 32 MiB and 200 inodes, so that the map runs out of room too.
struct SmallDisk {
  SmallDisk() {
    REQUIRE(unshare(CLONE_NEWNS) == 0);
    REQUIRE(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
    REQUIRE(mount("tmpfs", root.c_str(), "tmpfs", 0, "size=32m,nr_inodes=200") == 0);
  }
  ~SmallDisk() {
    store.Close();
    umount2(root.c_str(), MNT_DETACH);
  }
  SmallDisk(const SmallDisk&) = delete;
  SmallDisk& operator=(const SmallDisk&) = delete;

  TestStore store{1024 * kMiB};
  const std::string root = store.directory.path();
};

TEST_CASE_METHOD(SmallDisk, "Below the minimum, data in use gives way, and then pinned data",
                 "[space]") {
  store.disks.front().keep_free_bytes = 8 * kMiB;
  store.disks.front().keep_free_inodes = 40;
  store.disks.front().min_free_fraction = 0.5;
  store.disks.front().timeout = absl::Seconds(3);
  store.Open();
  store->SetOwner({.name = "busy", .in_use = true});
  store->SetOwner({.name = "warm", .pinned = true});
  const std::vector<TestBlock> busy = store.Fill(Blocks(0, 64), "busy");
  const std::vector<TestBlock> warm = store.Fill(Blocks(1000, 128), "warm");

  // Takes the free space down to `quarters` of what is kept free.
  std::function<void(std::uint64_t quarters)> squeeze;
  const auto space = [&] { return Ok(DiskSpace::Of(root)); };
  int files = 0;
  const auto new_file = [&] {
    return Ok(OpenFile(fmt::format("{}/{}", root, ++files), O_WRONLY | O_CREAT));
  };
  SECTION("of bytes") {
    squeeze = [&](std::uint64_t quarters) {
      const std::uint64_t left = space().free_bytes;
      if (left > quarters * 2 * kMiB)
        Ok(WriteAll(new_file().get(), std::string(left - quarters * 2 * kMiB, 'x')));
    };
  }
  SECTION("of inodes") {
    squeeze = [&](std::uint64_t quarters) {
      for (auto left = space().free_inodes; left > quarters * 10; --left) new_file();
    };
  }
  squeeze(3);
  CHECK_THAT(store.Write(TestBlock{5000}, "busy").ToString(), Contains("kept free"));
  CHECK(store.CountHits(busy) + store.CountHits(warm) == 192);

  squeeze(1);
  CHECK(Eventually([&] { return space().free_bytes >= 4 * kMiB && space().free_inodes >= 20; }));
  CHECK(store.CountHits(busy) < 64);
  // Eviction may still be going on, so what must go last is counted first.
  CHECK((store.CountHits(warm) == 128 || store.CountHits(busy) == 0));
  CHECK(Eventually([&] {
    squeeze(1);
    return store.CountHits(warm) < 128;
  }));
  CHECK(store.CountHits(busy) == 0);
}

TEST_CASE("The cache gives way while its writer thread is held up in a sync", "[space]") {
  struct HeldSync : FaultyFileSystem {
    absl::Status Sync(int fd) override {
      while (held) syncing = Clock::Real().SleepFor(absl::Milliseconds(1), {});
      return FaultyFileSystem::Sync(fd);
    }
    std::atomic<bool> held = false;
    std::atomic<bool> syncing = false;
  } files;
  TestStore old(64 * kMiB);
  old.Open();
  const std::vector<TestBlock> blocks = old.Fill(Blocks(0, 64), "warm");
  old.Close();

  DiskOptions options = old.disks.front();
  options.keep_free_bytes = 16 * kMiB;
  options.min_free_fraction = 0.5;
  const auto store = Ok(Store::Open({&options, 1}, Clock::Real(), files));
  store->SetOwner({.name = "warm", .pinned = true});
  store->Flush();
  files.held = true;
  store->Write(TestBlock{5000}.key(), TestBlock{5000}.bytes(), "other", [](const absl::Status&) {});
  CHECK(Eventually([&] { return files.syncing.load(); }));

  files.SetFreeBytes(0);
  CHECK(Eventually([&] { return old.SegmentFiles().size() == 1; }));  // That of the held write.
  CHECK(!store->Contains(blocks.front().key()));
  files.SetFreeBytes(std::nullopt);
  files.held = false;
  store->SetOwner({.name = "warm"});
  store->Flush();
  CHECK(store->Report().front().used_bytes < kMiB);
  CHECK(store->Report().front().checksum_failures == 0);
}

TEST_CASE_METHOD(SmallDisk, "With no minimum, another writer displaces only idle data", "[space]") {
  const Fd other = Ok(OpenFile(root + "/other", O_WRONLY | O_CREAT | O_APPEND));
  const auto fill_disk = [&] {
    while (WriteAll(other.get(), std::string(kMiB, 'x')).ok()) {
    }
  };
  const auto free_bytes = [&] { return Ok(DiskSpace::Of(root)).free_bytes; };

  store.disks.front().keep_free_bytes = 4 * kMiB;
  store.disks.front().timeout = absl::Seconds(3);
  store.Open();
  store->SetOwner({.name = "busy", .in_use = true});
  store->SetOwner({.name = "idle"});
  const std::vector<TestBlock> busy = store.Fill(Blocks(0, 128), "busy");
  const std::vector<TestBlock> idle = store.Fill(Blocks(1000, 400), "idle");
  CHECK(idle.size() > 280);
  CHECK(free_bytes() >= 4 * kMiB);

  fill_disk();
  CHECK(Eventually([&] { return free_bytes() >= 4 * kMiB; }));
  CHECK(Eventually([&] {
    fill_disk();
    return store.CountHits(idle) == 0 && store.SegmentFiles().size() == 8;
  }));
  fill_disk();
  CHECK_THAT(store.Write(TestBlock{5000}, "busy").ToString(), Contains("kept free"));
  CHECK(store.CountHits(busy) == 128);

  store.Open();    // The file system is completely full.
  store->Flush();  // No owner has been set yet.
  store->SetOwner({.name = "busy", .in_use = true});
  REQUIRE(ftruncate(other.get(), 0) == 0);
  CHECK(Eventually([&] { return store.Write(TestBlock{5000}, "busy").ok(); }));
  CHECK(store.CountHits(busy) == 128);
  CHECK(store.Report().fault.empty());
}

}  // namespace
}  // namespace warmset::store
