#pragma once

#include <bitset>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "base/status.h"

namespace warmset {

// The times that a cron line names, in UTC: five fields, or a word such as @daily.
class CronLine {
 public:
  // InvalidArgument names the field, or says that no such day exists.
  static absl::StatusOr<CronLine> Parse(std::string_view text);

  // The first that is later than `after`.
  absl::Time Next(absl::Time after) const;

 private:
  std::bitset<64> minutes_, hours_, days_, months_, weekdays_;
  bool either_day_ = false;  // Cron's quirk: where both kinds of day are given, one is enough.
};

// The value of `refresh`: when to look for changes at the origin.
struct RefreshPolicy {
  // "on-start", "never", durations and cron lines, joined by ";".
  static absl::StatusOr<RefreshPolicy> Parse(std::string_view text);

  // When the next is due, if the last listing began at `last`. InfiniteFuture for never.
  absl::Time Next(absl::Time last) const;

  bool on_start = true;
  absl::Duration interval = absl::InfiniteDuration();
  std::vector<CronLine> lines;
};

}  // namespace warmset
