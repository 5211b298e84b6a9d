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

// `bytes`, within the claim's size. If they are not known, all of that.
std::uint64_t Capped(const ClaimState& subject, std::optional<std::uint64_t> bytes);

struct Need {
  std::uint64_t bytes = 0;
  const ClaimState* subject = nullptr;
};

// Those that name a tier have no choice, and so go first. False if any does not fit.
bool TakeAll(std::span<const Need> needs, Room& room);

// The cache space that each host has promised. Claims on one dataset share their bytes.
class Reservations {
 public:
  enum class Cause { kMount, kCopy };

  // `slots` is how many the host keeps of a copy.
  void Make(const Host& host, const ClaimState& subject, Cause cause, std::size_t slots = kSlots);
  void Withdraw(const Host& host, const ClaimState& subject, Cause cause);

  // What is not promised to other datasets than those of `except`.
  Room RoomOn(const Host& host, ClaimStates except = {});

 private:
  using OfDataset = std::map<std::pair<const ClaimState*, Cause>, std::uint64_t>;
  std::map<const Host*, std::map<std::string, OfDataset>> promised_;
};

}  // namespace warmset::csi
