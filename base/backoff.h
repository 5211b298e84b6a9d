#pragma once

#include "absl/time/time.h"

namespace warmset {

// Delays that double from `first` up to `most`. Each is drawn from the upper half of its range, so
// that clients which failed together do not come back together.
class Backoff {
 public:
  Backoff(absl::Duration first, absl::Duration most) : first_(first), max_(most), next_(first) {}

  absl::Duration Next();
  void Reset() { next_ = first_; }

 private:
  absl::Duration first_;
  absl::Duration max_;
  absl::Duration next_;
};

}  // namespace warmset
