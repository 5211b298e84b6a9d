#include "cache/origin/bandwidth.h"

#include <catch2/catch.hpp>
#include <thread>

#include "test/support.h"

namespace warmset::origin {
namespace {

constexpr std::uint64_t kRate = 1'000'000;

// Simulates users that each keep some requests in flight. The clock moves a millisecond at a time.
struct SimulatedLink {
  struct Workload {
    int requests = 1;
    std::uint64_t bytes = 0;
    absl::Duration pause;  // Between a request and the one that follows it.
  };

  void Join(const std::string& user, Workload workload) {
    workloads[user] = workload;
    for (int i = 0; i < workload.requests; ++i) due.emplace(clock.Now(), user);
  }

  // Returns each user's share of the bandwidth.
  std::map<std::string, double> Run(int seconds) {
    std::map<std::string, double> shares;
    for (int step = 0; step < seconds * 1000; ++step, clock.Advance(absl::Milliseconds(1))) {
      for (; !due.empty() && due.begin()->first <= clock.Now(); due.erase(due.begin())) {
        const std::string& user = due.begin()->second;
        open[queue.Add(user, workloads[user].bytes)] = user;
      }
      for (const FairQueue::RequestId id : queue.Grant(clock.Now())) {
        const std::string user = open.extract(id).mapped();
        shares[user] += static_cast<double>(workloads[user].bytes) / kRate / seconds;
        due.emplace(clock.Now() + workloads[user].pause, user);
      }
    }
    return shares;
  }

  test::FakeClock clock;
  FairQueue queue{kRate};
  std::map<std::string, Workload> workloads;
  std::multimap<absl::Time, std::string> due;
  std::map<FairQueue::RequestId, std::string> open;
};

Approx Near(double share) { return Approx(share).margin(0.02); }

TEST_CASE_METHOD(SimulatedLink,
                 "Bandwidth is split evenly, whatever the number and size of requests") {
  Join("prewarm", {.requests = 48, .bytes = 100'000});
  CHECK(Run(20)["prewarm"] == Near(1));

  Join("reader", {.requests = 1, .bytes = 4000});
  auto shares = Run(20);
  CHECK(shares["prewarm"] == Near(0.5));
  CHECK(shares["reader"] == Near(0.5));
}

TEST_CASE_METHOD(SimulatedLink, "Bandwidth that one user leaves goes to the others") {
  Join("a", {.requests = 8, .bytes = 100'000});
  Join("b", {.requests = 2, .bytes = 30'000});
  Join("modest", {.requests = 1, .bytes = 5000, .pause = absl::Milliseconds(45)});
  auto shares = Run(20);
  CHECK(shares["modest"] == Near(0.1));
  CHECK(shares["a"] == Near(0.45));
  CHECK(shares["b"] == Near(0.45));
  CHECK(shares["a"] + shares["b"] + shares["modest"] == Near(1));
}

TEST_CASE_METHOD(SimulatedLink, "Bandwidth that went unused is not saved up") {
  Run(1);
  clock.Advance(absl::Hours(1));
  Join("a", {.requests = 64, .bytes = 10'000});
  CHECK(Run(5)["a"] == Near(1));
}

TEST_CASE_METHOD(SimulatedLink, "Bandwidth goes to a small request before its user's large ones") {
  Join("a", {.requests = 8, .bytes = kRate});
  Run(1);
  const FairQueue::RequestId small = queue.Add("a", 1000);
  clock.Advance(absl::Milliseconds(10));
  CHECK_THAT(queue.Grant(clock.Now()), Catch::VectorContains(small));
}

TEST_CASE("Bandwidth limits many threads to the rate, and releases a stopped one") {
  test::FakeClock clock;
  BandwidthLimiter bandwidth(kRate, clock);
  const absl::Time start = clock.Now();
  std::stop_source stop;
  stop.request_stop();
  CHECK_FALSE(bandwidth.Take("0", 1000 * kRate, stop.get_token()));

  std::atomic<int> granted = 0;
  {
    std::vector<std::jthread> threads(16);
    for (std::size_t i = 0; i < threads.size(); ++i) {
      threads[i] = std::jthread([&, i] {
        for (int n = 0; n < 10; ++n)
          granted += bandwidth.Take(std::to_string(i % 3), kRate / 10, {});
      });
    }
  }
  CHECK(granted == 160);
  CHECK(absl::ToDoubleSeconds(clock.Now() - start) == Approx(16).margin(0.1));
}

}  // namespace
}  // namespace warmset::origin
