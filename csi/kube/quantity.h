#pragma once

// Sizes as Kubernetes writes them, such as "200Gi".

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace warmset::kube {

// Returns the size in bytes, or nullopt if `quantity` is not a size.
std::optional<std::uint64_t> ParseQuantity(std::string_view quantity);

// Formats `bytes` exactly, in the largest binary unit that divides it.
std::string FormatQuantity(std::uint64_t bytes);

}  // namespace warmset::kube
