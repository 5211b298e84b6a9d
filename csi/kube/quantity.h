#pragma once

// Sizes as Kubernetes writes them, such as "200Gi".

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace warmset::kube {

// In bytes. Nothing if it is not a size.
std::optional<std::uint64_t> ParseQuantity(std::string_view quantity);

// Exactly, in the largest binary unit that divides it.
std::string FormatQuantity(std::uint64_t bytes);

}  // namespace warmset::kube
