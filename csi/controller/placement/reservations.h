#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/slots.h"
#include "csi/controller/placement/cluster_snapshot.h"

namespace warmset::csi {

using ClaimStates = std::span<const ClaimState* const>;

// Returns `bytes`, limited to the claim's size and quota. If it is unknown, returns that limit.
std::uint64_t CapToBudget(const ClaimState& claim, std::optional<std::uint64_t> bytes);

struct SpaceRequest {
  std::uint64_t bytes = 0;
  const ClaimState* claim = nullptr;
};

// Takes all `requests` from `room`, first those that name a tier, because they have no alternative.
// Returns false if any request does not fit.
bool TakeAll(std::span<const SpaceRequest> requests, Room& room);

// The cache space that is reserved on each host. Claims on the same dataset share their bytes, so
// only the largest of their reservations counts.
class Reservations {
 public:
  enum class Cause { kMount, kCopy };

  // `slots` is the number of the copy's slots that the host keeps.
  void Reserve(const Host& host, const ClaimState& claim, Cause cause, std::size_t slots = kSlots);
  void Release(const Host& host, const ClaimState& claim, Cause cause);

  // Returns the host's unreserved space. Reservations for the datasets of `except` are ignored.
  Room RoomOn(const Host& host, ClaimStates except = {});

 private:
  using DatasetReservations = std::map<std::pair<const ClaimState*, Cause>, std::uint64_t>;
  std::map<const Host*, std::map<std::string, DatasetReservations>> reserved_;
};

}  // namespace warmset::csi
