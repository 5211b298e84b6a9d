#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <catch2/catch.hpp>
#include <csignal>
#include <filesystem>
#include <future>
#include <random>

#include "base/files.h"
#include "cache/db/database.h"
#include "cache/store/block_map.h"
#include "cache/store/testing/test_store.h"

// Present only under a sanitizer.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::weak]] void __asan_set_error_report_callback(void (*callback)(const char*));

namespace warmset::store {
namespace {

using Calls = FaultyFileSystem::Calls;
using Catch::Contains;
using test::Eventually;
using test::Ok;

// A store that holds `blocks`, and has a short disk timeout.
struct WarmStore : TestStore {
  explicit WarmStore(absl::Duration timeout = absl::Milliseconds(480)) : TestStore(32 * kMiB) {
    Open();
    REQUIRE(Fill(blocks).size() == blocks.size());
    disks.front().timeout = timeout;
    Open();
    REQUIRE(Recovers());
  }

  bool Recovers() {
    return Eventually([&] {
      return Write(TestBlock{900}).ok() && CountHits(blocks) == blocks.size() &&
             Report().fault.empty();
    });
  }

  // Reads on another thread, since the read may hang.
  std::future<bool> StartReading(const TestBlock& block) const {
    return std::async(std::launch::async, [this, block] { return Hits(block); });
  }

  const std::vector<TestBlock> blocks = Blocks(0, 48);
};

TEST_CASE("A disk that fails a tenth of its calls goes offline, and then recovers", "[health]") {
  WarmStore store;
  const std::uint64_t revision = store->Revision();
  store.files.Fail(0.1);
  std::vector<TestBlock> accepted;
  std::uint64_t number = 1000;
  CHECK(Eventually([&] {
    const TestBlock block{++number, 5000};
    if (store.Write(block).ok()) accepted.push_back(block);
    store.CountHits(store.blocks);
    return store.CountHits(store.blocks) == 0;
  }));
  CHECK(store->Revision() > revision);

  store.files.Fail(0);
  CHECK(store.Recovers());
  CHECK(Eventually([&] { return store.CountHits(accepted) == accepted.size(); }));
  CHECK(store.Report().checksum_failures == 0);
}

TEST_CASE("On a stalled disk reads miss and writes fail, until it responds again", "[health]") {
  WarmStore store;
  store.files.Stall();
  const std::future<bool> stuck = store.StartReading(store.blocks[0]);

  SharedBytes bytes = TestBlock{100}.bytes();
  const std::weak_ptr<const void> memory = bytes.backing;
  store->Write(TestBlock{100}.key(), std::move(bytes), "a", [](const absl::Status&) {});
  CHECK(absl::IsUnavailable(store.Write(TestBlock{101})));
  CHECK(memory.expired());
  CHECK(Eventually([&] { return !store->Contains(store.blocks[1].key()); }));
  CHECK_THAT(store.Report().fault, Contains("no disk I/O has completed"));
  CHECK(store.CountHits(store.blocks) == 0);

  store.files.Release();
  stuck.wait();
  CHECK(store.Recovers());
}

TEST_CASE("A second read of a block that is stuck misses, while others hit", "[health]") {
  WarmStore store;
  store.files.Stall(Calls::kReads, 1);
  std::future<bool> stuck;
  CHECK(Eventually([&] {
    if (store.files.stalled() == 0) stuck = store.StartReading(store.blocks[0]);
    return stuck.wait_for(std::chrono::milliseconds(200)) == std::future_status::timeout &&
           store.files.stalled() == 1;
  }));
  CHECK(Eventually([&] { return !store.Hits(store.blocks[0]) && store.Hits(store.blocks[1]); }));
  store.files.Release();
  CHECK(stuck.get());
  CHECK(store.Recovers());
}

TEST_CASE("A read-only disk keeps serving hits", "[health]") {
  WarmStore store;
  SECTION("writes fail") { store.files.Fail(1, Calls::kWrites); }
  SECTION("writes hang") { store.files.Stall(Calls::kWrites); }
  CHECK(Eventually([&] {
    return absl::IsUnavailable(store.Write(TestBlock{100})) && !store.Report().fault.empty();
  }));
  CHECK(Eventually([&] { return store.CountHits(store.blocks) == store.blocks.size(); }));

  store.files.Fail(0);
  store.files.Release();
  CHECK(store.Recovers());
}

TEST_CASE("An eviction on a stalled disk runs when the disk recovers", "[health]") {
  WarmStore store;
  store.files.Stall();
  CHECK(Eventually([&] { return !store.Report().fault.empty(); }));
  store->Evict("a");
  store.files.Release();
  CHECK(Eventually([&] { return store.SegmentFiles().empty(); }));
}

TEST_CASE("A full disk is not reported as faulty", "[health]") {
  WarmStore store(absl::Minutes(1));
  store->SetOwner({.name = "a", .in_use = true});
  store.files.SetFreeBytes(0);
  for (int write = 0; write < 10; ++write) {
    CHECK(absl::IsResourceExhausted(store.Write(TestBlock{100})));
  }
  CHECK(store.Report().fault.empty());
  CHECK(store.CountHits(store.blocks) == store.blocks.size());
}

TEST_CASE("A saturated disk is not reported as faulty", "[health]") {
  WarmStore store(absl::Seconds(2));
  // Calls are in flight without a break, and the last write waits for longer than the timeout.
  store.files.Slow(absl::Milliseconds(60));
  auto reader = std::async(std::launch::async, [&] { return store.CountHits(store.blocks); });
  CHECK(store.Fill(Blocks(1000, 160)).size() == 160);
  CHECK(reader.get() == store.blocks.size());
  CHECK(store.Report().fault.empty());
}

TEST_CASE("A disk is faulty until its directory can be created", "[health]") {
  TestStore store(8 * kMiB);
  store.disks.front().timeout = absl::Milliseconds(480);
  Ok(ReplaceFile(store.path(), "in the way"));
  store.Open();
  CHECK_THAT(store.Report().fault, Contains(store.path()));
  CHECK(absl::IsUnavailable(store.Write(TestBlock{1})));
  Ok(RemoveTree(store.path()));
  CHECK(Eventually([&] { return store.Write(TestBlock{1}).ok(); }));
}

TEST_CASE("A cache that is deleted while open is recreated", "[damage]") {
  WarmStore store;
  Ok(RemoveTree(store.path()));
  CHECK(Eventually([&] { return store.Fill(store.blocks).size() == store.blocks.size(); }));
  CHECK(store.Recovers());
}

TEST_CASE("A flipped bit is detected, counted and repaired by the next write", "[damage]") {
  TestStore store(8 * kMiB);
  store.Open();
  const TestBlock small{1, 100};
  const TestBlock large{2, 20'000};  // Packed after `small`, so its checksums straddle pages.
  store.files.Stall();
  store->Erase({});
  store->Write(small.key(), small.bytes(), "a", [](const absl::Status&) {});
  store->Write(large.key(), large.bytes(), "a", [](const absl::Status&) {});
  store.files.Release();
  store->Flush();
  const std::size_t damaged = GENERATE(0, 4095, 4096, 19'999);
  FlipBits(store.SegmentFiles().front(), small.size + damaged);
  if (GENERATE(false, true)) store.files.Fail(1, Calls::kWrites);

  CHECK(store.Hits(large, 10'000, 10));  // Covered by another checksum.
  const std::uint64_t revision = store->Revision();
  CHECK_FALSE(store.Hits(large, damaged ^ 1, 1));
  CHECK_FALSE(store.Hits(large, 10'000, 10));
  CHECK_FALSE(store->Contains(large.key()));
  CHECK(store->Revision() > revision);
  CHECK(store.Report().checksum_failures == 1);
  CHECK(store.Hits(small));

  store.files.Fail(0);
  REQUIRE(store.Write(large).ok());
  store->Erase({});  // Any maintenance job erases lost blocks, but must keep the new copy.
  store->Flush();
  CHECK(store.Hits(large));
}

TEST_CASE("A missing, truncated or overwritten segment loses only its own blocks", "[damage]") {
  const bool restarted = GENERATE(false, true);
  TestStore store(8 * kMiB);
  store.Open();
  const std::vector<TestBlock> blocks = store.Fill(Blocks(0, 48));
  const std::vector<std::string> segments = store.SegmentFiles();
  SECTION("missing") { Ok(RemoveTree(segments[1])); }
  SECTION("truncated") { std::filesystem::resize_file(segments[1], 100); }
  SECTION("overwritten") { Ok(ReplaceFile(segments[1], Ok(ReadFile(segments[0])))); }
  if (restarted) store.Open();

  CHECK(store.CountHits(blocks) == 32);
  if (!restarted) CHECK(store.Report().checksum_failures > 0);
  store->Erase({});
  store->Flush();
  CHECK(store.SegmentFiles().size() == 2);
  store.Fill(blocks);
  CHECK(store.CountHits(blocks) == 48);
}

TEST_CASE("A map that points at another block's bytes causes a miss", "[damage]") {
  TestStore store(8 * kMiB);
  store.Open();
  store.Fill({{1}});
  store.Close();
  {
    BlockMap map = Ok(BlockMap::Open(store.path() + "/map"));
    Location location;
    REQUIRE(Ok(map.Find(TestBlock{1}.key(), location)));
    BlockMap::Edit edit = Ok(map.Begin());
    Ok(edit.Put(TestBlock{2}.key(), location.extent,
                {location.checksums.data(), PagesFor(location.extent.length) * kChecksumBytes}));
    Ok(edit.Commit());
  }
  store.Open();
  CHECK_FALSE(store.Hits({2}));
  CHECK(store.Hits({1}));
}

TEST_CASE("A newer format is refused and left as it is", "[damage]") {
  TestStore store(8 * kMiB);
  Ok(Database::Open({store.path() + "/map", "store", BlockMap::kVersion + 1, {"future"}}));
  Ok(MakeDirectories(store.path() + "/segments"));
  Ok(ReplaceFile(store.path() + "/segments/unknown", "precious"));
  const auto before = FilesUnder(store.path());

  const absl::Status status = Store::Open(store.disks, store.clock).status();
  CHECK(absl::IsFailedPrecondition(status));
  CHECK_THAT(status.ToString(), Contains("newer warmset"));
  CHECK(FilesUnder(store.path()) == before);
}

constexpr int kWrongByte = 3;

// Reads, evicts and writes in a child process. Returns its wait status, which is zero on success.
int ServeInChild(TestStore& store, const std::vector<TestBlock>& blocks) {
  if (const pid_t child = fork(); child != 0) {
    int status = -1;
    waitpid(child, &status, 0);
    return status;
  }
  for (const int signal : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE}) std::signal(signal, SIG_DFL);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
  alarm(120);
  // When LMDB copies with a damaged length, ASan catches it before the copy can fault and would
  // just exit. Abort instead, so that there is a signal to handle.
  if (__asan_set_error_report_callback != nullptr) {
    __asan_set_error_report_callback([](const char*) { abort(); });
  }
  Database::ExitOnDamage();
  try {
    store.Open();
    store.CountHits(blocks);
    store->Evict("a");
    const std::vector<TestBlock> fresh = Blocks(5000, 40, 3000);
    store.Fill(fresh, "b");
    store.CountHits(blocks);
    _exit(store.CountHits(fresh) == fresh.size() ? 0 : 2);
  } catch (const std::exception&) {
    _exit(kWrongByte);
  }
}

void DamageMaps(std::uint64_t trials) {
  TestStore store(512 * kMiB);
  store.UseMemory();
  store.Open();
  const std::vector<TestBlock> blocks = Blocks(0, 400, 1000);
  // One commit for each block, so that the map's layout does not depend on timing.
  for (const TestBlock& block : blocks) Ok(store.Write(block, block.number < 200 ? "a" : "b"));
  store.Close();
  const auto undamaged = FilesUnder(store.path());
  const std::string map = store.path() + "/map/data.mdb";
  const std::size_t size = undamaged.at(map).size();

  std::uint64_t restarts = 0;
  const std::uint64_t first_seed = test::NumberFromEnvironment("WARMSET_SEED", 1);
  for (std::uint64_t seed = first_seed; seed < first_seed + trials; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    for (const auto& [path, bytes] : undamaged) {
      Ok(WriteAll(Ok(OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC)).get(), bytes));
    }
    if (seed % 8 == 0) std::filesystem::resize_file(map, random() % size);
    for (auto flips = seed % 8 == 0 ? 0 : 1 + random() % 40; flips > 0; --flips) {
      // Half of the trials damage the start of pages, where LMDB keeps its structure.
      const std::size_t at = random() % size;
      FlipBits(map, seed % 2 == 0 ? at : PageFloor(at) + at % 160, 1 + random() % 255);
    }

    std::vector<int> exit_statuses;
    while (exit_statuses.size() < 3 && (exit_statuses.empty() || exit_statuses.back() != 0)) {
      exit_statuses.push_back(ServeInChild(store, blocks));
      REQUIRE(exit_statuses.back() != W_EXITCODE(kWrongByte, 0));
      REQUIRE(exit_statuses.back() != SIGALRM);
    }
    CAPTURE(exit_statuses);
    CHECK(exit_statuses.back() == 0);
    restarts += exit_statuses.size() - 1;
  }
  CHECK(restarts > trials / 10);
}

TEST_CASE("A damaged map never gives a wrong byte, and the store recovers", "[damage]") {
  DamageMaps(40);
}

TEST_CASE("The store recovers from two thousand damaged maps", "[.soak]") { DamageMaps(2000); }

}  // namespace
}  // namespace warmset::store
