#include "base/config/units.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/text.h"

namespace warmset {
namespace {

struct Quantity {
  double number = 0;
  std::string_view unit;
};

// Takes a number and the letters after it from the front of `text`, which is in lower case.
std::optional<Quantity> TakeQuantity(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  Quantity quantity;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), quantity.number);
  if (error != std::errc() || end != digits.end()) return std::nullopt;
  text = Trim(text.substr(digits.size()));
  quantity.unit = text.substr(0, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
  text = Trim(text.substr(quantity.unit.size()));
  return quantity;
}

std::optional<double> BytesIn(std::string_view unit) {
  if (unit.ends_with('b')) unit.remove_suffix(1);
  if (unit.empty()) return 1;
  const std::size_t power = std::string_view("kmgtp").find(unit[0]);
  const bool binary = unit.substr(1) == "i";
  if (power == std::string_view::npos || (unit.size() > 1 && !binary)) return std::nullopt;
  return std::pow(binary ? 1024 : 1000, power + 1);
}

std::optional<absl::Duration> TimeIn(std::string_view unit) {
  if (unit == "ms") return absl::Milliseconds(1);
  if (unit == "s") return absl::Seconds(1);
  if (unit == "m" || unit == "min") return absl::Minutes(1);
  if (unit == "h") return absl::Hours(1);
  if (unit == "d") return absl::Hours(24);
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::uint64_t> ParseBytes(std::string_view text) {
  const std::string lower = ToLower(Trim(text));
  std::string_view rest = lower;
  const std::optional<Quantity> quantity = TakeQuantity(rest);
  const std::optional<double> unit = quantity ? BytesIn(quantity->unit) : std::nullopt;
  if (!unit || !rest.empty() || (*unit == 1 && lower.find('.') != std::string::npos)) {
    return Error(Code::kInvalidArgument, "{} is not a size such as 500Mi, 1.5Ti or 10GB",
                 Quote(text));
  }
  const double bytes = std::round(quantity->number * *unit);
  if (bytes >= 0x1p63) return Error(Code::kInvalidArgument, "{} is too large", Quote(text));
  return static_cast<std::uint64_t>(bytes);
}

absl::StatusOr<bool> ParseBool(std::string_view text) {
  const std::string lower = ToLower(text);
  if (lower == "true" || lower == "yes" || lower == "on") return true;
  if (lower == "false" || lower == "no" || lower == "off") return false;
  return Error(Code::kInvalidArgument, "{} is neither true nor false", Quote(text));
}

std::optional<std::uint32_t> ParseCount(std::string_view text, int base, std::uint32_t max) {
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  if (error != std::errc() || end != text.end() || number > max) return std::nullopt;
  return number;
}

absl::StatusOr<std::uint32_t> ParseUserId(std::string_view text) {
  if (ToLower(text) == "root") return 0;
  constexpr std::uint32_t kMaxId = 0xfffffffe;  // The kernel reserves -1 as an invalid ID.
  if (const auto id = ParseCount(text, 10, kMaxId)) return *id;
  return Error(Code::kInvalidArgument, "{} is not a number from 0 to {}", Quote(text), kMaxId);
}

absl::StatusOr<std::uint64_t> ParseRate(std::string_view text) {
  text = Trim(text);
  if (ToLower(text) == "unlimited" || ToLower(text) == "none") return 0;
  const std::size_t per_second = ToLower(text).ends_with("/s") ? 2 : 0;
  ASSIGN_OR_RETURN(const std::uint64_t bytes, ParseBytes(text.substr(0, text.size() - per_second)));
  if (bytes >= kKiB) return bytes;
  return Error(Code::kInvalidArgument,
               "{} is under 1Ki a second; give a unit, as in 200Mi, or say unlimited", Quote(text));
}

absl::StatusOr<absl::Duration> ParseDuration(std::string_view text) {
  const std::string lower = ToLower(Trim(text));
  if (lower == "0") return absl::ZeroDuration();
  if (Trim(text).ends_with('M') && lower.find_first_not_of("0123456789. m") == std::string::npos) {
    return Error(Code::kInvalidArgument, "{} may be minutes or months: use m, or d for days",
                 Quote(text));
  }
  std::string_view rest = lower;
  absl::Duration total;
  do {
    const std::optional<Quantity> quantity = TakeQuantity(rest);
    const std::optional<absl::Duration> unit = quantity ? TimeIn(quantity->unit) : std::nullopt;
    if (!unit) {
      return Error(Code::kInvalidArgument, "{} is not a duration such as 90s, 1h30m or 7d",
                   Quote(text));
    }
    total += quantity->number * *unit;
  } while (!rest.empty());
  // Nanoseconds in 64 bits last for 292 years.
  if (total > absl::Hours(24 * 365 * 100)) {
    return Error(Code::kInvalidArgument, "{} is more than 100 years", Quote(text));
  }
  return total;
}

std::string FormatBytes(std::uint64_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double number = static_cast<double>(bytes) / kKiB;
  std::size_t unit = 0;
  for (; number >= 1023.95; ++unit) number /= kKiB;  // 1023.95 would round up to 1024.
  return fmt::format("{:g} {}", std::round(number * 10) / 10, kUnits.at(unit));
}

std::string FormatUtc(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", time, absl::UTCTimeZone());
}

}  // namespace warmset
