#pragma once

#include <stop_token>

#include "absl/time/time.h"

namespace warmset {

// Time, handed in so that a test need not wait for it. Safe to call from many threads.
class Clock {
 public:
  // Reads the wall clock once and then counts steadily, so a step of the system's time shortens no
  // deadline. Where the calendar matters, as in a signature, use absl::Now().
  static Clock& Real();

  virtual ~Clock() = default;

  virtual absl::Time Now() const = 0;

  // False if a stop was requested, which also cuts the sleep short.
  virtual bool SleepFor(absl::Duration duration, std::stop_token stop) = 0;
};

}  // namespace warmset
