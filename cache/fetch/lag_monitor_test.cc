#include "cache/fetch/lag_monitor.h"

#include <catch2/catch.hpp>

#include "test/support.h"

namespace warmset::fetch {
namespace {

struct Transfers {
  void Finish(int count, absl::Duration each) {
    for (; count > 0; --count) {
      LagMonitor::Transfer transfer(monitor, priority, /*cancellable=*/true, {});
      clock.Advance(absl::Microseconds(1));
      transfer.BeginStep(1 << 20);
      clock.Advance(each);
      transfer.EndStep();
    }
  }

  std::atomic<Priority> priority = Priority::kReadAhead;
  test::FakeClock clock;
  LagMonitor monitor{clock, /*run_timer=*/false};
};

TEST_CASE_METHOD(Transfers, "A transfer lags only after a later one has finished") {
  Finish(40, absl::Milliseconds(100));
  LagMonitor::Transfer slow(monitor, priority, /*cancellable=*/true, {});
  LagMonitor::Transfer second_try(monitor, priority, /*cancellable=*/false, {});
  const LagMonitor::Transfer waiting_for_memory(monitor, priority, /*cancellable=*/true, {});
  slow.BeginStep(1 << 20);
  second_try.BeginStep(1 << 20);
  const int later = GENERATE(0, 1);
  Finish(later, absl::Milliseconds(100));
  monitor.CancelLagging();
  CHECK_FALSE(slow.stop().stop_requested());

  clock.Advance(absl::Seconds(1));
  monitor.CancelLagging();
  CHECK(slow.stop().stop_requested() == (later == 1));
  CHECK_FALSE(second_try.stop().stop_requested());
  CHECK_FALSE(waiting_for_memory.stop().stop_requested());
}

TEST_CASE_METHOD(Transfers, "A prewarm's transfer lags later, unless a reader comes to wait") {
  Finish(40, absl::Milliseconds(100));
  std::atomic<Priority> own = Priority::kPrewarm;
  LagMonitor::Transfer slow(monitor, own, /*cancellable=*/true, {});
  slow.BeginStep(1 << 20);
  Finish(20, absl::Milliseconds(100));
  monitor.CancelLagging();
  CHECK_FALSE(slow.stop().stop_requested());

  SECTION("A reader") { own = Priority::kReader; }
  SECTION("Later") { clock.Advance(absl::Seconds(4)); }
  monitor.CancelLagging();
  CHECK(slow.stop().stop_requested());
}

TEST_CASE_METHOD(Transfers, "At most one transfer in twenty is cancelled") {
  Finish(10, absl::Milliseconds(10));
  std::list<LagMonitor::Transfer> slow;
  while (slow.size() < 100)
    slow.emplace_back(monitor, priority, true, std::stop_token()).BeginStep(1 << 20);
  Finish(1, absl::Milliseconds(10));
  clock.Advance(absl::Seconds(1));
  monitor.CancelLagging();
  CHECK(std::ranges::count_if(slow, [](auto& one) { return one.stop().stop_requested(); }) == 5);
}

}  // namespace
}  // namespace warmset::fetch
