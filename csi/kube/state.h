#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace warmset::kube {

// The values of status.warmset.io/state.
enum class State { kCold, kListing, kListed, kWarming, kWarm, kPartial, kFailed };

constexpr std::string_view NameOf(State state) {
  constexpr std::array<std::string_view, 7> kNames = {"Cold", "Listing", "Listed", "Warming",
                                                      "Warm", "Partial", "Failed"};
  return kNames[static_cast<std::size_t>(state)];
}

}  // namespace warmset::kube
