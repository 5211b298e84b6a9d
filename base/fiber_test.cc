#include "base/fiber.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <catch2/catch.hpp>
#include <future>
#include <set>
#include <thread>

#include "base/clock.h"
#include "base/fd.h"

namespace warmset {
namespace {

TEST_CASE("Hundreds of fibers take turns through a condition, on at most the group's threads") {
  constexpr int kFibers = 200;
  Mutex mutex;
  FiberCondVar changed;
  int turn = kFibers - 1;
  std::set<std::thread::id> threads;
  FiberGroup group(2);
  const MutexLock lock(mutex);  // No fiber ends, and so no loop, before all have been spawned.
  for (int fiber = 0; fiber < kFibers; ++fiber) {
    group.Spawn([&, fiber](const std::stop_token&) {
      const MutexLock own(mutex);
      threads.insert(std::this_thread::get_id());
      while (turn != fiber) changed.Wait(mutex);
      --turn;
      changed.NotifyAll();
    });
  }
  while (turn >= 0) changed.Wait(mutex);
  CHECK(threads.size() == 2);
  mutex.Unlock();
  group.StopAndJoin();
  mutex.Lock();
}

TEST_CASE("A fiber that sleeps, polls or blocks holds up no other, and a stop ends its wait") {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const Fd out(ends[0]);
  const Fd in(ends[1]);
  std::promise<void> polled;
  std::promise<void> unblocked;
  std::atomic<bool> slept_through = true;
  FiberGroup group(1);
  group.Spawn(
      [&](const auto& stop) { slept_through = Clock::Real().SleepFor(absl::Hours(1), stop); });
  group.Spawn([&](const auto&) {
    RunBlocking([&] { polled.get_future().wait(); });
    unblocked.set_value();
  });
  group.Spawn([&](const auto& stop) {
    std::array<pollfd, 1> readable{{{.fd = out.get(), .events = POLLIN}}};
    while (readable[0].revents == 0) PollOrYield(readable, absl::Hours(1), stop);
    polled.set_value();
  });
  group.Spawn([&](const auto& stop) {
    Clock::Real().SleepFor(absl::Milliseconds(5), stop);
    std::ignore = write(in.get(), "x", 1);
  });
  unblocked.get_future().wait();
  group.StopAndJoin();
  CHECK_FALSE(slept_through);
}

TEST_CASE("A blocking call that hangs holds up no other") {
  std::promise<void> hanging;
  std::promise<void> second_ran;
  FiberGroup group(1);
  group.Spawn([&](const auto&) {
    RunBlocking([&] {
      hanging.set_value();
      second_ran.get_future().wait();
    });
  });
  hanging.get_future().wait();
  bool ran = false;
  group.Spawn([&](const auto&) {
    RunBlocking([&] { ran = true; });
    second_ran.set_value();
  });
  group.StopAndJoin();
  CHECK(ran);
}

TEST_CASE("A group whose fibers have all ended runs new ones") {
  FiberGroup group(1);
  for (int round = 0; round < 200; ++round) {
    const auto result = std::make_shared<std::promise<int>>();
    group.Spawn([=](const auto&) { result->set_value(round); });
    CHECK(result->get_future().get() == round);
  }
}

}  // namespace
}  // namespace warmset
