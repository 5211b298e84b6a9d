#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace warmset::kube {

// The values of status.warmset.io/state.
enum class State { kCold, kListing, kListed, kWarming, kWarm, kPartial, kFailed };

inline constexpr std::array<std::string_view, 7> kStateNames = {
    "Cold", "Listing", "Listed", "Warming", "Warm", "Partial", "Failed"};

constexpr std::string_view NameOf(State state) {
  return kStateNames[static_cast<std::size_t>(state)];
}

}  // namespace warmset::kube
