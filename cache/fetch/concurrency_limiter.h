#pragma once

#include <algorithm>
#include <cstdint>

namespace warmset::fetch {

// Highest priority first, so a smaller value is a higher priority. The values are sent to peers.
enum class Priority { kReader, kReadAhead, kPrewarm };

// Limits the number of concurrent requests to an origin, like TCP congestion control. In slow
// start, the limit grows fivefold with each round of requests that uses it. A throttled request
// halves the limit and ends slow start. After that, each successful round adds one. Not
// thread-safe.
class ConcurrencyLimiter {
 public:
  static constexpr int kInitial = 64;
  static constexpr int kMax = 256;

  enum class Outcome { kSuccess, kFailure, kThrottled };

  // Returned by Start, and passed to Finish.
  struct Permit {
    Priority priority;
    std::uint64_t decreases;
  };

  // Whether a request may start now. Background requests leave a quarter of the limit to readers.
  // If a reader has missed recently, prewarm leaves them at least three quarters.
  bool Allows(Priority priority, bool recent_reader_miss) const {
    if (running_ >= limit()) return false;
    if (priority == Priority::kReader) return true;
    const bool yield = priority == Priority::kPrewarm && recent_reader_miss;
    return background_ < std::max(yield ? std::min(limit(), kInitial) / 4 : limit() * 3 / 4, 1);
  }

  Permit Start(Priority priority) {
    ++running_;
    if (priority != Priority::kReader) ++background_;
    return {priority, decreases_};
  }

  void Finish(Permit permit, Outcome outcome) {
    const bool slow_start = decreases_ == 0 && 2 * running_ >= limit();
    --running_;
    if (permit.priority != Priority::kReader) --background_;
    if (outcome == Outcome::kSuccess) {
      limit_ = std::min<double>(limit_ + (slow_start ? 4 : 1 / limit_), kMax);
    } else if (outcome == Outcome::kThrottled && permit.decreases == decreases_) {
      // A request that started before the last decrease says nothing about the current limit.
      limit_ = std::max(limit_ / 2, 2.0);
      ++decreases_;
    }
  }

  int limit() const { return static_cast<int>(limit_); }

 private:
  double limit_ = kInitial;
  int running_ = 0;
  int background_ = 0;
  std::uint64_t decreases_ = 0;
};

}  // namespace warmset::fetch
