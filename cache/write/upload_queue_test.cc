#include "cache/write/upload_queue.h"

#include <atomic>
#include <catch2/catch.hpp>
#include <future>
#include <memory>

#include "test/support.h"

namespace warmset::writing {
namespace {

struct QueueFixture {
  std::future<absl::Status> Wait(Inode file, UploadQueue::Upload upload,
                                 const std::stop_token& stop = {}) {
    const auto result = std::make_shared<std::promise<absl::Status>>();
    queue.Submit(
        {file}, std::move(upload),
        UploadQueue::Waiter{Waiting::kWriter, absl::Minutes(5), stop,
                            [result](const absl::Status& got) { result->set_value(got); }});
    return result->get_future();
  }

  // Lets time pass until the wait is over.
  absl::Status RunUntil(std::future<absl::Status>& result,
                        absl::Duration step = absl::Seconds(10)) {
    REQUIRE(test::Eventually([&] {
      clock.Advance(step);
      queue.Tick();
      return result.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    }));
    return result.get();
  }

  absl::Status Hang(Waiting /*waiting*/, const std::stop_token& stop) {
    ++attempts;
    Clock::Real().SleepFor(absl::Hours(1), stop);
    return absl::CancelledError("stopped");
  }

  std::atomic<int> attempts = 0;
  test::FakeClock clock;
  UploadQueue queue{clock};
};

TEST_CASE_METHOD(QueueFixture, "A waiter outlasts an outage, but only until its timeout") {
  const absl::Time start = clock.Now();
  auto passing = Wait(1, [&](auto, const auto&) {
    return ++attempts < 3 ? absl::UnavailableError("down") : absl::OkStatus();
  });
  // In long steps, the timeout could pass while the upload's thread waits for a core.
  CHECK(RunUntil(passing, absl::Milliseconds(20)).ok());
  auto lasting = Wait(2, [](auto, const auto&) { return absl::UnavailableError("down"); });
  CHECK(absl::IsUnavailable(RunUntil(lasting)));
  CHECK(clock.Now() - start >= absl::Minutes(5));
}

TEST_CASE_METHOD(QueueFixture, "A permanent error ends the wait at once") {
  CHECK(absl::IsPermissionDenied(
      Wait(1, [](auto, const auto&) { return absl::PermissionDeniedError("no"); }).get()));
}

TEST_CASE_METHOD(QueueFixture, "Thousands of hung uploads leave threads for a waiting writer") {
  for (Inode file = 1; file <= 5000; ++file)
    queue.Submit({file}, std::bind_front(&QueueFixture::Hang, this));
  REQUIRE(test::Eventually([&] { return attempts == UploadQueue::kMaxBackgroundThreads; }));
  CHECK(Wait(5001, [](auto, const auto&) { return absl::OkStatus(); }).get().ok());
  CHECK(attempts == UploadQueue::kMaxBackgroundThreads);
}

TEST_CASE_METHOD(QueueFixture, "A waiter that never gets a thread can still be cancelled") {
  std::vector<std::future<absl::Status>> hung;
  for (Inode file = 1; file <= UploadQueue::kMaxThreads; ++file)
    hung.push_back(Wait(file, std::bind_front(&QueueFixture::Hang, this)));
  const std::stop_source killed;
  auto queued = Wait(100, std::bind_front(&QueueFixture::Hang, this), killed.get_token());
  killed.request_stop();
  CHECK(absl::IsCancelled(RunUntil(queued)));
  queue.Stop();
  for (std::future<absl::Status>& result : hung) CHECK(absl::IsCancelled(result.get()));
}

TEST_CASE_METHOD(QueueFixture, "An upload whose writer is killed starts again on a condition") {
  const std::stop_source killed;
  const auto upload = [&](Waiting waiting, const std::stop_token& stop) {
    return waiting == Waiting::kWriter ? Hang(waiting, stop) : absl::AbortedError("conflict");
  };
  auto result = Wait(1, upload, killed.get_token());
  REQUIRE(test::Eventually([&] { return attempts == 1; }));
  killed.request_stop();
  CHECK(absl::IsAborted(RunUntil(result)));
}

TEST_CASE_METHOD(QueueFixture, "An attempt that was under way does not satisfy a later waiter") {
  std::promise<void> finish;
  queue.Submit({1}, [&](auto, const auto&) {
    ++attempts;
    finish.get_future().wait();
    return absl::OkStatus();
  });
  REQUIRE(test::Eventually([&] { return attempts == 1; }));
  auto later = Wait(1, [](Waiting waiting, const auto&) {
    return waiting == Waiting::kWriter ? absl::AbortedError("its own") : absl::OkStatus();
  });
  finish.set_value();
  CHECK(absl::IsAborted(later.get()));
}

}  // namespace
}  // namespace warmset::writing
