#include "csi/controller/placement/reservations.h"

#include <algorithm>
#include <vector>

namespace warmset::csi {

std::uint64_t CapToBudget(const ClaimState& claim, std::optional<std::uint64_t> bytes) {
  if (claim.budget_bytes == 0) return bytes.value_or(0);
  return std::min({claim.budget_bytes, bytes.value_or(UINT64_MAX),
                   claim.dataset->quota.bytes_per_node.value_or(UINT64_MAX)});
}

bool TakeAll(std::span<const SpaceRequest> requests, Room& room) {
  bool fits = true;
  for (const bool named : {true, false}) {
    for (const auto& [bytes, claim] : requests) {
      const std::string& tier = claim->options().tier;
      if (tier.empty() != named) fits &= room.Take(tier, bytes);
    }
  }
  return fits;
}

void Reservations::Reserve(const Host& host, const ClaimState& claim, Cause cause,
                           std::size_t slots) {
  std::optional<std::uint64_t> bytes = claim.selected_bytes;
  if (cause == Cause::kMount) {
    const node::VolumeReport* listed = claim.dataset_state->newest;
    bytes = listed == nullptr ? std::nullopt : std::optional(listed->bytes());
  } else if (!bytes && claim.ProgressOn(host).state() == node::WarmReport::FAILED) {
    bytes = 0;  // Otherwise a claim with a mistyped source would reserve its whole size.
  } else if (bytes > 0U) {
    // Data that readers have cached beyond the selection is kept too, so reserve space for it.
    bytes = std::max(*bytes * slots / kSlots, host.BytesOf(claim.dataset->id));
  }
  reserved_[&host][claim.dataset->id][{&claim, cause}] = CapToBudget(claim, bytes);
}

void Reservations::Release(const Host& host, const ClaimState& claim, Cause cause) {
  reserved_[&host][claim.dataset->id].erase({&claim, cause});
}

Room Reservations::RoomOn(const Host& host, ClaimStates except) {
  std::vector<SpaceRequest> requests;
  for (const auto& [id, reservations] : reserved_[&host]) {
    if (std::ranges::any_of(except,
                            [&](const ClaimState* claim) { return claim->dataset->id == id; }))
      continue;
    SpaceRequest largest;
    for (const auto& [owner, bytes] : reservations) {
      if (bytes > largest.bytes) largest = {bytes, owner.first};
    }
    if (largest.bytes > 0) requests.push_back(largest);
  }
  Room room = host.room;
  TakeAll(requests, room);
  return room;
}

}  // namespace warmset::csi
