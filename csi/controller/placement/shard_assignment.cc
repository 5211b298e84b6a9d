#include "csi/controller/placement/shard_assignment.h"

#include <algorithm>
#include <array>
#include <vector>

namespace warmset::csi {
namespace {

using Offer = ShardAssignment::Offer;
using Limits = std::map<std::string, ShardAssignment::Limit>;

// The rest of a node's room is for the block map, for compaction, and for slots that are fat.
constexpr double kFill = 0.9;
constexpr double kFillOfProved = 0.95;

struct Hand {
  std::size_t left() const { return quota - slots.count(); }

  const Offer* offer;
  std::size_t quota;
  Slots slots;
};

Limits LimitsOf(std::span<const Offer> offers, double bytes, const ShardAssignment* last) {
  Limits limits;
  for (const Offer& offer : offers) {
    if (offer.filled_at) {
      const double part = bytes * static_cast<double>(offer.slots.count()) / kSlots;
      limits[offer.node] = {offer.room_bytes, part * *offer.filled_at * kFillOfProved};
    } else if (last != nullptr && last->limits.contains(offer.node)) {
      const ShardAssignment::Limit& limit = last->limits.at(offer.node);
      if (offer.room_bytes <= limit.room_bytes + limit.room_bytes / 10) limits[offer.node] = limit;
    }
  }
  return limits;
}

// How many whole copies there could be. It takes more room to join a copy than to leave it whole,
// or the two could take turns; and where one node has filled early, the next would too.
std::size_t WholeCopies(std::span<const Offer> offers, double bytes, const Limits& limits,
                        bool divided) {
  const bool doubtful = std::ranges::any_of(
      limits, [&](const auto& named) { return named.second.usable_bytes < bytes; });
  return std::ranges::count_if(offers, [&](const Offer& offer) {
    if (offer.done && offer.slots.all()) return true;
    if (doubtful || (divided && offer.slots.none())) return false;
    return static_cast<double>(offer.room_bytes) * (divided ? kFill : 1) >= bytes;
  });
}

// Those that have slots come first, and keep as many as they have room for.
std::vector<Hand> HandsOf(std::span<const Offer> offers, double bytes, const Limits& limits,
                          bool divided) {
  std::vector<Hand> hands;
  std::vector<Hand> empty;
  for (const Offer& offer : offers) {
    double usable = static_cast<double>(offer.room_bytes) * kFill;
    if (limits.contains(offer.node)) usable = std::min(usable, limits.at(offer.node).usable_bytes);
    Hand hand{&offer, static_cast<std::size_t>(std::min(usable / bytes, 1.0) * kSlots)};
    if (divided || offer.done) hand.slots = offer.slots;
    if (offer.done) hand.quota = std::max(hand.quota, hand.slots.count());
    for (std::size_t slot = 0; hand.slots.count() > hand.quota; ++slot) hand.slots.reset(slot);
    if (offer.serves && hand.quota > 0) (hand.slots.any() ? hands : empty).push_back(hand);
  }
  hands.insert(hands.end(), empty.begin(), empty.end());
  hands.resize(std::min(hands.size(), ShardAssignment::kMaxNodes));
  return hands;
}

// Gives each slot to `copies` hands, and uses no more hands than it must. Returns the fewest that
// any slot has got.
std::size_t Deal(std::vector<Hand>& hands, std::size_t copies) {
  std::array<std::size_t, kSlots> holders{};
  std::size_t playing = 0;
  std::size_t quotas = 0;
  for (Hand& hand : hands) {
    for (std::size_t slot = 0; slot < kSlots; ++slot) {
      if (hand.slots[slot]) hand.slots[slot] = holders[slot]++ < copies;
    }
    if (hand.slots.none() && quotas >= copies * kSlots) continue;
    ++playing;
    quotas += hand.quota;
  }
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    while (holders[slot] < copies) {
      const auto claim = [&](const Hand& hand) { return hand.slots[slot] ? 0 : hand.left(); };
      Hand& best = *std::ranges::max_element(std::span(hands).first(playing), {}, claim);
      if (claim(best) > 0) {
        best.slots.set(slot);
        ++holders[slot];
      } else if (playing == hands.size()) {
        break;
      } else {
        ++playing;
      }
    }
  }
  return std::min(copies, std::ranges::min(holders));
}

}  // namespace

std::optional<ShardAssignment> ShardAssignment::Make(std::uint64_t bytes, std::size_t wanted,
                                                     std::span<const Offer> offers,
                                                     const ShardAssignment* last) {
  const auto size = static_cast<double>(std::max<std::uint64_t>(bytes, 1));
  ShardAssignment division{.limits = LimitsOf(offers, size, last)};
  const std::size_t whole = WholeCopies(offers, size, division.limits, last != nullptr);
  if (whole >= std::min(wanted, offers.size())) return std::nullopt;

  std::vector<Hand> hands = HandsOf(offers, size, division.limits, last != nullptr);
  std::size_t quotas = 0;
  for (const Hand& hand : hands) quotas += hand.quota;
  division.copies = std::clamp<std::size_t>(quotas / kSlots, 1, wanted);
  if (hands.size() < (last == nullptr ? 2 : 1) || division.copies <= whole) return std::nullopt;

  division.copies = std::max<std::size_t>(1, Deal(hands, division.copies));
  for (const Hand& hand : hands) {
    if (hand.slots.any()) division.shares[hand.offer->node] = hand.slots;
  }
  return division;
}

std::size_t ShardAssignment::Orphans() const {
  Slots kept;
  for (const auto& [node, slots] : shares) kept |= slots;
  return kSlots - kept.count();
}

}  // namespace warmset::csi
