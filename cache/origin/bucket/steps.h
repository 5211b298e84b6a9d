#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <stop_token>

#include "base/clock.h"
#include "base/status.h"

namespace warmset::origin {

// Runs the many requests of one change. A step that fails with a transient error is tried a few
// more times, so that one bad reply does not waste thousands of successful requests. Safe to call
// from many threads.
class Steps {
 public:
  using Step = std::function<absl::Status(std::size_t index, const std::stop_token&)>;

  explicit Steps(Clock& clock) : clock_(clock) {}

  // Stops at the first permanent failure.
  absl::Status InParallel(std::size_t count, const std::stop_token& stop, const Step& step);

  absl::Status Retry(int max_tries, const std::stop_token& stop,
                     const std::function<absl::Status()>& call);

 private:
  Clock& clock_;
  std::atomic<int> extra_threads_ = 0;  // Those that all calls of InParallel have started.
};

}  // namespace warmset::origin
