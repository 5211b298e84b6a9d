#include "cache/origin/bucket/steps.h"

#include <algorithm>

#include "base/backoff.h"
#include "base/threads.h"
#include "cache/origin/mutator.h"

namespace warmset::origin {
namespace {

constexpr std::size_t kMaxParallelSteps = 32;
constexpr int kMaxExtraThreads = 48;
constexpr int kMaxTriesPerStep = 6;

}  // namespace

absl::Status Steps::Retry(int max_tries, const std::stop_token& stop,
                          const std::function<absl::Status()>& call) {
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(5));
  for (int tries = 1;; ++tries) {
    absl::Status status = call();
    if (!IsTransient(status) || IsUploadGone(status) || tries == max_tries ||
        !clock_.SleepFor(backoff.Next(), stop)) {
      return status;
    }
  }
}

absl::Status Steps::InParallel(std::size_t count, const std::stop_token& stop, const Step& step) {
  std::stop_source stop_steps;
  const std::stop_callback cancel(stop, [&] { stop_steps.request_stop(); });
  std::atomic<std::size_t> next = 0;
  absl::Status failure;  // Written only by the thread that requests the stop.
  const auto run_next = [&] {
    const std::stop_token token = stop_steps.get_token();
    const std::size_t index = next++;
    if (token.stop_requested() || index >= count) return false;
    const absl::Status status = Retry(kMaxTriesPerStep, token, [&] { return step(index, token); });
    if (!status.ok() && stop_steps.request_stop()) failure = status;
    return true;
  };
  {
    ThreadGroup workers;
    std::size_t threads = 1;
    // Before each of its own steps, the caller takes the threads that other calls have left free.
    do {
      while (threads < std::min(count, kMaxParallelSteps) && extra_threads_ < kMaxExtraThreads) {
        ++extra_threads_;
        ++threads;
        workers.Spawn([&](const std::stop_token&) {
          while (run_next()) {
          }
          --extra_threads_;
        });
      }
    } while (run_next());
  }
  return stop.stop_requested() ? absl::CancelledError("it was cancelled") : failure;
}

}  // namespace warmset::origin
