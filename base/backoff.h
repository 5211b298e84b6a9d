#pragma once

#include "absl/time/time.h"

namespace warmset {

// Exponential backoff: the delay doubles from `first` up to `max`. Each delay is scaled by a random
// factor from 0.5 to 1, so that clients that failed together do not retry together.
class Backoff {
 public:
  Backoff(absl::Duration first, absl::Duration max) : first_(first), max_(max), next_(first) {}

  absl::Duration Next();
  void Reset() { next_ = first_; }

 private:
  absl::Duration first_;
  absl::Duration max_;
  absl::Duration next_;
};

}  // namespace warmset
