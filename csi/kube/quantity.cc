#include "csi/kube/quantity.h"

#include <fmt/format.h>

#include "base/config/units.h"

namespace warmset::kube {

std::optional<std::uint64_t> ParseQuantity(std::string_view quantity) {
  // Kubernetes writes a size with a fractional number of bytes, such as 1.1Gi, in thousandths.
  const bool milli = quantity.ends_with('m');
  const absl::StatusOr<std::uint64_t> bytes =
      ParseBytes(quantity.substr(0, quantity.size() - (milli ? 1 : 0)));
  return bytes.ok() ? std::optional(*bytes / (milli ? 1000 : 1)) : std::nullopt;
}

std::string FormatQuantity(std::uint64_t bytes) {
  std::string_view unit;
  for (const std::string_view next : {"Ki", "Mi", "Gi", "Ti"}) {
    if (bytes == 0 || bytes % kKiB != 0) break;
    bytes /= kKiB;
    unit = next;
  }
  return fmt::format("{}{}", bytes, unit);
}

}  // namespace warmset::kube
