#pragma once

#include <stop_token>

#include "absl/time/time.h"

namespace warmset {

// A source of time that tests can replace with a fake. Safe to call from many threads.
class Clock {
 public:
  // Reads the wall clock once and then advances monotonically, so a change of the system time does
  // not affect deadlines. Where calendar time matters, as in a request signature, use absl::Now().
  static Clock& Real();

  virtual ~Clock() = default;

  virtual absl::Time Now() const = 0;

  // Returns false if a stop was requested, which also ends the sleep early.
  virtual bool SleepFor(absl::Duration duration, std::stop_token stop) = 0;
};

}  // namespace warmset
