#include "cache/origin/parallel_listing.h"

#include <algorithm>
#include <atomic>
#include <catch2/catch.hpp>
#include <random>

#include "base/clock.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cache/origin/split.h"
#include "test/support.h"

namespace warmset::origin {
namespace {

using test::Ok;
using Strings = std::vector<std::string>;

TEST_CASE("A range is split only within the request budget, and where keys are likely to be") {
  const SplitFacts usual{.full_pages = 20,
                         .alphabet = "0123456789",
                         .first_key = "img_0000000.jpg",
                         .page_first = "img_0019001.jpg",
                         .page_last = "img_0020000.jpg"};
  using Change = void (*)(SplitFacts&);
  const std::vector<std::tuple<std::string, Change, std::string>> cases = {
      {"an unbounded range", [](SplitFacts&) {}, "img_0040000.jpg"},
      {"a far end", [](SplitFacts& f) { f.range_last = "z"; }, "img_0040000.jpg"},
      {"a near end", [](SplitFacts& f) { f.range_last = "img_0031000.jpg"; }, "img_0025500.jpg"},
      {"a start of another form", [](SplitFacts& f) { f.first_key = "README"; }, "img_0040000.jpg"},
      {"no room to double", [](SplitFacts& f) { f.page_last = "img_8000001.jpg"; },
       "img_9000000.jpg"},
      {"nearly done", [](SplitFacts& f) { f.range_last = "img_0023000.jpg"; }, ""},
      {"the highest key of its form", [](SplitFacts& f) { f.page_last = "img_9999999.jpg"; }, ""},
      {"a short listing", [](SplitFacts& f) { f.full_pages = 6; }, ""},
      {"split budget used up", [](SplitFacts& f) { f.splits = 6; }, ""},
      {"too many open ranges", [](SplitFacts& f) { f.open_ranges = kMaxOpenRanges; }, ""},
      {"no alphabet", [](SplitFacts& f) { f.alphabet = ""; }, ""},
      {"no digits", [](SplitFacts& f) { f.page_last = "数据"; }, ""},
  };
  for (const auto& [name, change, split] : cases) {
    INFO(name);
    SplitFacts facts = usual;
    change(facts);
    CHECK(ChooseSplit(facts).value_or("") == split);
  }
}

class Bucket {
 public:
  Bucket(Strings keys, std::size_t page_size) : keys_(std::move(keys)), page_size_(page_size) {
    std::ranges::sort(keys_);
    keys_.erase(std::ranges::unique(keys_).begin(), keys_.end());
  }

  const Strings& keys() const { return keys_; }
  std::size_t pages() const { return (keys_.size() + page_size_ - 1) / page_size_; }
  std::size_t requests() const { return requests_; }

  Page Get(const PageRequest& request) {
    ++requests_;
    Page page;
    auto it =
        std::ranges::upper_bound(keys_, request.token.empty() ? request.after : request.token);
    for (; it != keys_.end() && page.entries.size() < page_size_; ++it) {
      page.entries.push_back({.object = {.key = *it}});
    }
    if (it != keys_.end()) page.next_token = page.entries.back().object.key;
    return page;
  }

 private:
  Strings keys_;
  const std::size_t page_size_;
  std::atomic<std::size_t> requests_ = 0;
};

// Returns the number of sequential round trips, assuming that every request takes the same time.
std::size_t RoundsToList(Bucket& bucket) {
  ListingPlan plan;
  std::size_t rounds = 0;
  std::size_t listed = 0;
  for (std::vector<KeyRange> ranges(1); !ranges.empty(); ++rounds) {
    REQUIRE(ranges.size() <= kMaxOpenRanges);
    for (const KeyRange& range : std::exchange(ranges, {})) {
      Page page = bucket.Get(range.next);
      for (const KeyRange& rest : plan.Advance(range, page)) ranges.push_back(rest);
      listed += page.entries.size();
    }
  }
  REQUIRE(listed == bucket.keys().size());
  return rounds;
}

struct Layout {
  std::string name;
  std::string (*key)(std::size_t n);
};

std::string Hash(std::size_t n) { return ToHex(Sha256(std::to_string(n))).substr(0, 16); }

std::string Word(std::size_t n) {
  std::string word = Sha256(std::to_string(n)).substr(0, 7);
  for (char& c : word) c = static_cast<char>('a' + static_cast<unsigned char>(c) % 26);
  return word;
}

std::vector<Layout> Layouts() {
  using N = std::size_t;
  return {
      {"padded numbers", [](N n) { return fmt::format("train/img_{:010}.jpg", n); }},
      {"bare numbers", [](N n) { return fmt::format("{}.jpg", n); }},
      {"hashes", [](N n) { return "data/" + Hash(n); }},
      {"shards", [](N n) { return fmt::format("shard-{:05}/part-{:05}", n / 500, n % 500); }},
      {"words", [](N n) { return fmt::format("{}/{:06}.wav", Word(n / 300), n % 300); }},
      {"uneven parts", [](N n) { return fmt::format("{}/{:08}", n % 20 ? "train" : "test", n); }},
      {"days",
       [](N n) { return fmt::format("dt=2024-{:02}-{:02}/{}", n % 12, n / 12 % 28, Hash(n)); }},
  };
}

Bucket Fill(const Layout& layout, std::size_t keys, std::size_t page_size) {
  Strings all;
  for (std::size_t n = 0; n < keys; ++n) all.push_back(layout.key(n));
  return {std::move(all), page_size};
}

TEST_CASE("A short listing costs little more than its pages") {
  for (const Layout& layout : Layouts()) {
    INFO(layout.name);
    Bucket tiny = Fill(layout, 500, 100);
    RoundsToList(tiny);
    CHECK(tiny.requests() == 5);
    Bucket bucket = Fill(layout, 16'000, 1000);
    RoundsToList(bucket);
    CHECK(bucket.requests() <= 22);
  }
}

TEST_CASE("A long listing runs in parallel, however its keys are laid out") {
  for (const Layout& layout : Layouts()) {
    INFO(layout.name);
    Bucket bucket = Fill(layout, test::NumberFromEnvironment("WARMSET_LISTED_KEYS", 100'000), 100);
    const std::size_t rounds = RoundsToList(bucket);
    CHECK(rounds <= bucket.pages() / 5);
    CHECK(bucket.requests() <= bucket.pages() * 14 / 10);
  }
}

TEST_CASE("Every key of a random bucket is listed once") {
  const std::uint64_t seed =
      test::NumberFromEnvironment("WARMSET_SEED", 1) + GENERATE(range(0, 20));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const Strings pieces = {"0", "1", "9", "a", "z", "/", ".", " ", "é", "\xff"};
  Strings keys(2000);
  for (std::string& key : keys) {
    for (auto length = 1 + random() % 6; length > 0; --length)
      key += pieces[random() % pieces.size()];
  }
  Bucket bucket(keys, 1 + random() % 30);

  Strings listed;
  Ok(ListInParallel([&](const PageRequest& request, auto&&) { return bucket.Get(request); },
                    [&](const std::vector<Entry>& page) {
                      for (const Entry& entry : page) listed.push_back(entry.object.key);
                      return absl::OkStatus();
                    },
                    {}));
  std::ranges::sort(listed);
  CHECK(listed == bucket.keys());
}

TEST_CASE(
    "Pages reach the sink as they come, and an error or a stop cancels the requests in flight") {
  Bucket bucket = Fill(Layouts()[0], 2000, 10);
  std::stop_source stop;
  enum End { kSinkFails, kStopped, kSplitOffRangeFails };
  const End end = GENERATE(kSinkFails, kStopped, kSplitOffRangeFails);

  const PageSource source = [&](const PageRequest& request,
                                const std::stop_token& cancelled) -> absl::StatusOr<Page> {
    const bool split_off = request.token.empty() && !request.after.empty();
    if (split_off && end == kSplitOffRangeFails) return absl::DataLossError("broken");
    if (request.after.empty() || end == kSplitOffRangeFails) return bucket.Get(request);
    Clock::Real().SleepFor(absl::Hours(1), cancelled);
    return absl::CancelledError();
  };
  const PageSink sink = [&](auto&&) {
    if (end == kStopped) stop.request_stop();
    return end == kSinkFails ? absl::DataLossError("full") : absl::OkStatus();
  };
  CHECK(ListInParallel(source, sink, stop.get_token()).code() ==
        (end == kStopped ? Code::kCancelled : Code::kDataLoss));
}

TEST_CASE("A listing has no more pages in flight than it is given memory for") {
  Strings keys(5000);
  for (std::size_t n = 0; n < keys.size(); ++n) keys[n] = Hash(n);
  Bucket bucket(keys, 10);
  const long spare_pages = GENERATE(0, 3);
  const auto lease = std::make_shared<int>();
  std::atomic<long> in_flight = 0;
  std::atomic<bool> too_many = false;
  std::size_t listed = 0;
  Ok(ListInParallel(
      [&](const PageRequest& request, const std::stop_token&) {
        if (++in_flight > 1 + spare_pages) too_many = true;
        Clock::Real().SleepFor(absl::Microseconds(200), {});
        --in_flight;
        return bucket.Get(request);
      },
      [&](const std::vector<Entry>& page) {
        listed += page.size();
        return absl::OkStatus();
      },
      {}, [&] { return lease.use_count() <= spare_pages ? lease : nullptr; }));
  CHECK(listed == keys.size());
  CHECK(!too_many);
}

}  // namespace
}  // namespace warmset::origin
