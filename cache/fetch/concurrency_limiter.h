#pragma once

#include <algorithm>
#include <cstdint>

namespace warmset::fetch {

// Most urgent first.
enum class Priority { kReader, kReadAhead, kPrewarm };

// Decides how many requests an origin gets at once. Like TCP, it doubles the number with each
// round that uses it up, until it is first told to slow down. That halves it, and from then on a
// round that goes well adds one. It takes no lock.
class ConcurrencyLimiter {
 public:
  static constexpr int kFirst = 64;
  static constexpr int kMax = 256;

  enum class Answer { kGood, kFailure, kSlowDown };

  // What Start hands out and Finish takes back.
  struct Ticket {
    Priority priority;
    std::uint64_t cuts;
  };

  // Some room is always left for readers, and most of it while they are missing.
  bool Allows(Priority priority, bool readers_missing) const {
    if (running_ >= limit()) return false;
    if (priority == Priority::kReader) return true;
    const bool yield = priority == Priority::kPrewarm && readers_missing;
    return background_ < std::max(yield ? std::min(limit(), kFirst) / 4 : limit() * 3 / 4, 1);
  }

  Ticket Start(Priority priority) {
    ++running_;
    if (priority != Priority::kReader) ++background_;
    return {priority, cuts_};
  }

  void Finish(Ticket ticket, Answer answer) {
    const bool starting = cuts_ == 0 && 2 * running_ >= limit();
    --running_;
    if (ticket.priority != Priority::kReader) --background_;
    if (answer == Answer::kGood) {
      limit_ = std::min<double>(limit_ + (starting ? 1 : 1 / limit_), kMax);
    } else if (answer == Answer::kSlowDown && ticket.cuts == cuts_) {
      // An older request says nothing of the present pace.
      limit_ = std::max(limit_ / 2, 2.0);
      ++cuts_;
    }
  }

  int limit() const { return static_cast<int>(limit_); }

 private:
  double limit_ = kFirst;
  int running_ = 0;
  int background_ = 0;
  std::uint64_t cuts_ = 0;
};

}  // namespace warmset::fetch
