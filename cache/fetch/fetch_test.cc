#include <catch2/catch.hpp>
#include <future>
#include <thread>

#include "cache/fetch/fetcher.h"
#include "cache/origin/testing/memory_origin.h"
#include "test/support.h"

namespace warmset::fetch {
namespace {

using test::Eventually;
using test::Ok;

constexpr std::uint64_t kBlock = store::kBlockBytes;

TEST_CASE("The limit halves once per burst of throttling, recovers, and leaves readers room") {
  ConcurrencyLimiter limiter;
  std::vector<ConcurrencyLimiter::Permit> running;
  while (limiter.Allows(Priority::kPrewarm, true))
    running.push_back(limiter.Start(Priority::kPrewarm));
  CHECK(running.size() == 16);
  while (limiter.Allows(Priority::kPrewarm, false))
    running.push_back(limiter.Start(Priority::kPrewarm));
  CHECK(running.size() == 48);
  CHECK(limiter.Allows(Priority::kReader, true));

  for (const ConcurrencyLimiter::Permit permit : running)
    limiter.Finish(permit, ConcurrencyLimiter::Outcome::kThrottled);
  CHECK(limiter.limit() == 32);
  for (int round = 0; round < 10; ++round)
    limiter.Finish(limiter.Start(Priority::kReader), ConcurrencyLimiter::Outcome::kThrottled);
  CHECK(limiter.limit() == 2);
  for (int round = 0; round < 3000; ++round)
    limiter.Finish(limiter.Start(Priority::kReader), ConcurrencyLimiter::Outcome::kSuccess);
  CHECK(limiter.limit() == 77);
}

TEST_CASE("Slow start raises the limit only under load, and prewarm still yields to readers") {
  ConcurrencyLimiter limiter;
  for (int round = 0; round < 60; ++round)
    limiter.Finish(limiter.Start(Priority::kReader), ConcurrencyLimiter::Outcome::kSuccess);
  CHECK(limiter.limit() == ConcurrencyLimiter::kInitial);
  std::deque<ConcurrencyLimiter::Permit> running;
  for (int request = 0; request < ConcurrencyLimiter::kMax; ++request) {
    while (limiter.Allows(Priority::kPrewarm, false))
      running.push_back(limiter.Start(Priority::kPrewarm));
    limiter.Finish(running.front(), ConcurrencyLimiter::Outcome::kSuccess);
    running.pop_front();
  }
  CHECK(limiter.limit() == ConcurrencyLimiter::kMax);
  for (; !limiter.Allows(Priority::kPrewarm, true); running.pop_front())
    limiter.Finish(running.front(), ConcurrencyLimiter::Outcome::kSuccess);
  CHECK(running.size() == 15);
}

TEST_CASE("Failures do not raise the concurrency limit") {
  ConcurrencyLimiter limiter;
  std::vector<ConcurrencyLimiter::Permit> running;
  while (limiter.Allows(Priority::kReader, true))
    running.push_back(limiter.Start(Priority::kReader));
  for (const ConcurrencyLimiter::Permit permit : running)
    limiter.Finish(permit, ConcurrencyLimiter::Outcome::kFailure);
  CHECK(limiter.limit() == ConcurrencyLimiter::kInitial);
}

TEST_CASE("Sequential page reads load whole chunks, and random ones do not") {
  RecentPages recent(64 * RecentPages::kChunkBytes);
  const std::string bytes = test::RandomBytes(8 * kBlock, 1);
  int disk_reads = 0;
  const auto read = [&](std::uint64_t file, std::uint64_t page) {
    const std::uint64_t offset = page * 4096;
    const auto [kept, continues] = recent.Observe(file, offset, 4096);
    if (kept.backing) return std::ranges::equal(kept.bytes, std::span(bytes).subspan(offset, 4096));
    ++disk_reads;
    const std::size_t rest = RecentPages::kChunkBytes - offset % RecentPages::kChunkBytes;
    if (continues)
      recent.Keep(file, offset, {std::make_shared<int>(), std::span(bytes).subspan(offset, rest)});
    return true;
  };
  for (std::uint64_t page = 5; page < 64; ++page) CHECK((read(1, page) && read(2, 1000 + page)));
  CHECK(disk_reads == 11);
  for (std::uint64_t page = 0; page < 2000; page += 3)
    CHECK(!recent.Observe(3, page * 4096, 4096).continues);
}

TEST_CASE("An object's id depends on its location, version and size") {
  const store::ObjectId id = Identify("s3/x", {.version = "1", .size = 1});
  CHECK(id == Identify("s3/x", {.key = "by/another/source", .version = "1", .size = 1}));
  CHECK(id != Identify("s3/x1", {.version = "", .size = 1}));
  CHECK(id != Identify("s3/x", {.version = "2", .size = 1}));
  CHECK(id != Identify("s3/x", {.version = "1", .size = 2}));
}

struct Fetching {
  void Start(bool with_disk = true) {
    std::vector<store::DiskOptions> disks;
    if (with_disk) disks.push_back({.path = directory.path(), .capacity_bytes = 256 * kBlock});
    store = Ok(store::Store::Open(disks, Clock::Real()));
    fetcher.emplace(origin, *store, memory, clock, "owner");
  }

  std::shared_ptr<const SourceObject> Put(const std::string& key, const std::string& bytes) {
    const origin::Object object = origin.Put(key, bytes);
    return std::make_shared<SourceObject>(SourceObject{object, Identify(key, object)});
  }

  std::future<absl::StatusOr<std::string>> Get(const std::shared_ptr<const SourceObject>& source,
                                               std::uint32_t block = 0) {
    const auto result = std::make_shared<std::promise<absl::StatusOr<std::string>>>();
    fetcher->Get(source, block, [result](const absl::StatusOr<store::SharedBytes>& got) {
      if (!got.ok()) return result->set_value(got.status());
      result->set_value(std::string(got->bytes.begin(), got->bytes.end()));
    });
    return result->get_future();
  }

  // Blocks reads of keys that start with "held", until `release` is stopped.
  void Hold() {
    origin.SetReadHook([this](const origin::Object& object, auto, auto, const auto& stop) {
      while (object.key.starts_with("held") && !release.stop_requested()) {
        if (!Clock::Real().SleepFor(absl::Milliseconds(5), stop)) return absl::CancelledError("");
      }
      return absl::OkStatus();
    });
  }

  test::TempDir directory;
  test::FakeClock clock;
  std::stop_source release;
  origin::MemoryOrigin origin;
  Memory memory{64 * kBlock};
  std::unique_ptr<store::Store> store;
  std::optional<Fetcher> fetcher;
};

TEST_CASE_METHOD(Fetching, "Concurrent requests for a block share one fetch") {
  Start(/*with_disk=*/GENERATE(true, false));
  Hold();
  const std::string bytes = test::RandomBytes(3 * kBlock + 7, 1);
  const auto source = Put("held", bytes);
  fetcher->Prefetch(source, source->AllBlocks(), Priority::kPrewarm);
  std::vector<std::future<absl::StatusOr<std::string>>> readers(64);
  for (std::uint32_t reader = 0; reader < 64; ++reader) readers[reader] = Get(source, reader % 4);
  release.request_stop();

  for (std::size_t reader = 0; reader < 64; ++reader) {
    CHECK((Ok(readers[reader].get()) == bytes.substr(reader % 4 * kBlock, kBlock)));
  }
  store->Flush();
  CHECK(Ok(Get(source, 3).get()) == bytes.substr(3 * kBlock));
  CHECK(origin.reads() == 1);
}

TEST_CASE_METHOD(Fetching, "A reader has priority over prewarm, even for a queued block") {
  Start();
  Hold();
  for (int file = 0; file < 200; ++file) {
    fetcher->Prefetch(Put(fmt::format("held{}", file), "x"), {0, 1}, Priority::kPrewarm);
  }
  const auto last = Put("last", "queued");
  fetcher->Prefetch(last, {0, 1}, Priority::kPrewarm);
  REQUIRE(Eventually([&] { return origin.reads() == 48; }));

  CHECK(Ok(Get(Put("new", "unasked")).get()) == "unasked");
  CHECK(Ok(Get(last).get()) == "queued");
  CHECK(origin.reads() == 50);
}

TEST_CASE_METHOD(Fetching, "A miss is retried through an outage for five minutes, then fails") {
  Start();
  const absl::Time began = clock.Now();
  const absl::Duration outage = absl::Seconds(GENERATE(290, 3600));
  const absl::Status slow_down = Error(Code::kResourceExhausted, Reason::kThrottled, "503");
  origin.SetReadHook([&, slow_down](auto&&...) {
    return clock.Now() < began + outage ? slow_down : absl::OkStatus();
  });
  const auto source = Put("file", "bytes");
  const absl::StatusOr<std::string> got = Get(source).get();
  if (outage < absl::Minutes(5)) {
    CHECK(Ok(got) == "bytes");
    CHECK(Eventually([&] { return fetcher->Fault().ok(); }));
    return;
  }
  CHECK(got.status() == Error(Code::kUnavailable, Reason::kThrottled, "503"));
  CHECK(absl::ToInt64Minutes(clock.Now() - began) == 5);
  CHECK_FALSE(fetcher->Fault().ok());

  // The kernel's retry gets a single attempt.
  const std::uint64_t reads = origin.reads();
  CHECK_FALSE(Get(source).get().ok());
  CHECK(origin.reads() == reads + 1);

  // A new read gets its own five minutes.
  CHECK_FALSE(Get(source).get().ok());
  CHECK(absl::ToInt64Minutes(clock.Now() - began) == 10);
}

TEST_CASE_METHOD(Fetching, "A reader waits for expired credentials to be replaced") {
  Start();
  origin.SetReadHook([&](auto&&...) {
    return origin.reads() < 20 ? absl::UnauthenticatedError("ExpiredToken") : absl::OkStatus();
  });
  CHECK(Ok(Get(Put("file", "bytes")).get()) == "bytes");
}

TEST_CASE_METHOD(Fetching, "A range that lags behind the others is requested again") {
  Start();
  std::atomic<int> tries = 0;
  origin.SetReadHook([&](const origin::Object& object, auto, auto, const auto& stop) {
    if (object.key != "lagging" || ++tries > 1) return absl::OkStatus();
    Clock::Real().SleepFor(absl::Hours(1), stop);
    return absl::CancelledError("stopped");
  });
  auto lagging = Get(Put("lagging", "at last"));
  REQUIRE(test::Eventually([&] { return tries > 0; }));
  for (int file = 0; file < 30; ++file) Ok(Get(Put(std::to_string(file), "x")).get());
  CHECK(Ok(lagging.get()) == "at last");
  CHECK(tries == 2);
  CHECK(fetcher->counters().errors == 0);
}

TEST_CASE_METHOD(Fetching, "A part of a block is fetched alone, unless its block is on its way") {
  Start();
  Hold();
  const std::string bytes = test::RandomBytes(2 * kBlock, 1);
  const auto source = Put("held", bytes);
  std::promise<std::string> part;
  const auto keep = [&](const auto& got) {
    part.set_value({got->bytes.begin(), got->bytes.end()});
  };
  fetcher->Prefetch(source, {0, 1}, Priority::kReadAhead);
  CHECK_FALSE(fetcher->TryGetBytes(source, 5, 10, keep));
  CHECK(fetcher->TryGetBytes(source, kBlock + 5, 10, keep));
  release.request_stop();
  CHECK(part.get_future().get() == bytes.substr(kBlock + 5, 10));
  CHECK(Eventually([&] { return origin.read_bytes() == kBlock + 10; }));
}

TEST_CASE_METHOD(Fetching, "A replaced object fails at once, and is not cached") {
  Start();
  const auto source = Put("file", "old");
  origin.Put("file", "new");
  CHECK(absl::IsFailedPrecondition(Get(source).get().status()));
  CHECK(origin.reads() == 1);
  store->Flush();
  CHECK_FALSE(store->Contains(source->Key(0)));
}

TEST_CASE_METHOD(Fetching, "Destroying the fetcher cancels every running or queued read") {
  Start();
  Hold();
  std::vector<std::future<absl::StatusOr<std::string>>> readers(100);
  for (int file = 0; file < 100; ++file) readers[file] = Get(Put(fmt::format("held{}", file), "x"));
  REQUIRE(Eventually([&] { return origin.reads() == ConcurrencyLimiter::kInitial; }));
  fetcher.reset();
  for (auto& reader : readers) CHECK(absl::IsCancelled(reader.get().status()));
}

TEST_CASE("Of the blocks that no disk took, the most recent are kept") {
  RecentBlocks recent(4 * kBlock);
  const std::string block(kBlock, 'x');
  for (std::uint32_t index = 0; index < 10; ++index) recent.KeepUnstored({.index = index}, block);
  CHECK(recent.Find({.index = 7}));
  CHECK_FALSE(recent.Find({.index = 6}));
}

TEST_CASE("Of the blocks that were read ahead, the first are kept until they are read or stale") {
  RecentBlocks recent(4 * kBlock);
  const auto block = std::make_shared<std::string>(kBlock, 'x');
  const absl::Time now = absl::UnixEpoch();
  for (std::uint32_t index = 0; index < 10; ++index)
    recent.KeepUnread({.index = index}, {block, *block}, now);
  CHECK_FALSE(recent.TakeUnread({.index = 3}, kBlock));
  CHECK(recent.TakeUnread({.index = 0}, kBlock / 2));
  CHECK(recent.TakeUnread({.index = 0}, kBlock));
  CHECK_FALSE(recent.TakeUnread({.index = 0}, kBlock));
  recent.DropStale(now + absl::Seconds(5));
  CHECK(block.use_count() == 1);
}

TEST_CASE("Recent files that share an entry are never confused with each other") {
  RecentFiles recent(4096);
  const auto source_of = [](std::uint64_t file) {
    const origin::Object object{.size = file};
    return SourceObject{object, Identify("", object)};
  };
  CHECK_FALSE(recent.Find(7));
  std::atomic<int> found = 0;
  std::atomic<int> wrong = 0;
  const auto hammer = [&](std::uint64_t file) {
    const SourceObject source = source_of(file);
    for (int round = 0; round < 50'000; ++round) {
      recent.Add(file, source);
      const std::optional<SourceObject> got = recent.Find(file);
      if (got) ++(got->id == source.id && got->object.size == file ? found : wrong);
    }
  };
  {
    const std::jthread other_writer(hammer, 7 + 4096);
    hammer(7);
  }
  CHECK(found > 0);
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace warmset::fetch
