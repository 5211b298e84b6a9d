#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "base/status.h"

namespace warmset {

inline constexpr std::uint64_t kKiB = 1024;
inline constexpr std::uint64_t kMiB = 1024 * kKiB;
inline constexpr std::uint64_t kGiB = 1024 * kMiB;

// true, yes or on; false, no or off. Case does not matter.
absl::StatusOr<bool> ParseBool(std::string_view text);

// Returns nullopt unless `text` is only digits and its value is at most `max`.
std::optional<std::uint32_t> ParseCount(std::string_view text, int base, std::uint32_t max);

// A uid or a gid.
absl::StatusOr<std::uint32_t> ParseUserId(std::string_view text);

// "4096", "1.5Gi", "10 GiB", "10G" or "10gb". With an i the unit is binary, as in Kubernetes.
absl::StatusOr<std::uint64_t> ParseBytes(std::string_view text);

// Bytes per second: "200Mi" or "200MB/s". "unlimited" is 0.
absl::StatusOr<std::uint64_t> ParseRate(std::string_view text);

// "90s", "1h30m" or "7d".
absl::StatusOr<absl::Duration> ParseDuration(std::string_view text);

// For people: "1.5 GiB".
std::string FormatBytes(std::uint64_t bytes);

// For people: "2026-12-25 07:00:00 UTC".
std::string FormatUtc(absl::Time time);

}  // namespace warmset
