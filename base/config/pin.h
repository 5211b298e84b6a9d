#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "base/status.h"

namespace warmset {

// The options `as-of` and `expect`, which hold a volume to one listing of its source.
struct Pin {
  // Stands for `as-of: created`, until the controller replaces it with the claim's time.
  static constexpr absl::Time kCreated = absl::InfinitePast();

  bool empty() const { return !as_of && expect.empty(); }
  bool operator==(const Pin&) const = default;

  std::optional<absl::Time> as_of;
  std::string expect;  // A fingerprint.
};

// `created`, or an RFC 3339 time that has passed.
absl::StatusOr<absl::Time> ParseAsOf(std::string_view text);
// In UTC, and exact. Empty for nullopt.
std::string FormatAsOf(const std::optional<absl::Time>& as_of);

// Text that tells pins apart. Empty for an empty pin.
inline std::string FormatPin(const Pin& pin) { return FormatAsOf(pin.as_of) + pin.expect; }

absl::StatusOr<std::string> ParseFingerprint(std::string_view text);

}  // namespace warmset
