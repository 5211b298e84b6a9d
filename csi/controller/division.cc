#include "csi/controller/division.h"

#include <algorithm>
#include <array>
#include <vector>

namespace warmset::csi {
namespace {

using Offer = Division::Offer;

// The rest of a node's room is for the block map, for compaction, and for slots that are fat.
constexpr double kFill = 0.9;
constexpr double kMostInflation = 4;

struct Hand {
  std::size_t left() const { return quota - slots.count(); }

  const Offer* offer;
  std::size_t quota;
  Slots slots;
};

std::uint64_t RoomAtFilling(const Offer& offer, const Division* last) {
  if (!offer.full_at_bytes || last == nullptr || !last->rooms.contains(offer.node))
    return offer.room_bytes;
  return std::min(offer.room_bytes, last->rooms.at(offer.node));
}

double InflationOf(std::span<const Offer> offers, const Division* last) {
  const auto has_grown = [&](const Offer& offer) {
    const auto then = last->rooms.find(offer.node);
    return then != last->rooms.end() && offer.room_bytes > then->second + then->second / 10;
  };
  // What filled a node may not have been the files, so once room is made they get a new chance.
  const bool forget =
      last == nullptr || (last->Orphans() > 0 && std::ranges::any_of(offers, has_grown));
  double inflation = forget ? 1 : last->inflation;
  for (const Offer& offer : offers) {
    if (offer.full_at_bytes.value_or(0) == 0) continue;
    inflation = std::max(inflation, static_cast<double>(RoomAtFilling(offer, last)) /
                                        static_cast<double>(*offer.full_at_bytes));
  }
  return std::min(inflation, kMostInflation);
}

// Those that have slots come first, and keep as many as they have room for.
std::vector<Hand> HandsOf(std::span<const Offer> offers, double room_of_a_copy, bool divided) {
  std::vector<Hand> hands;
  std::vector<Hand> empty;
  for (const Offer& offer : offers) {
    const double part = static_cast<double>(offer.room_bytes) * kFill / room_of_a_copy;
    Hand hand{&offer, static_cast<std::size_t>(std::min(part, 1.0) * kSlots)};
    if (divided || offer.done) hand.slots = offer.slots;
    if (offer.done) hand.quota = std::max(hand.quota, hand.slots.count());
    for (std::size_t slot = 0; hand.slots.count() > hand.quota; ++slot) hand.slots.reset(slot);
    if (offer.serves && hand.quota > 0) (hand.slots.any() ? hands : empty).push_back(hand);
  }
  hands.insert(hands.end(), empty.begin(), empty.end());
  hands.resize(std::min(hands.size(), Division::kMostNodes));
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

std::optional<Division> Division::Make(std::uint64_t bytes, std::size_t wanted,
                                       std::span<const Offer> offers, const Division* last) {
  Division division{.inflation = InflationOf(offers, last)};
  const double room_of_a_copy = static_cast<double>(bytes) * division.inflation;
  // It takes more room to join a copy than to leave it whole, or the two could take turns.
  const std::size_t whole = std::ranges::count_if(offers, [&](const Offer& offer) {
    if (last != nullptr && offer.slots.none()) return false;
    return (offer.done && offer.slots.all()) ||
           static_cast<double>(offer.room_bytes) * (last == nullptr ? 1 : kFill) >= room_of_a_copy;
  });
  if (whole >= std::min(wanted, offers.size())) return std::nullopt;

  std::vector<Hand> hands = HandsOf(offers, room_of_a_copy, last != nullptr);
  std::size_t quotas = 0;
  for (const Hand& hand : hands) quotas += hand.quota;
  division.copies = std::clamp<std::size_t>(quotas / kSlots, 1, wanted);
  if (hands.size() < (last == nullptr ? 2 : 1) || division.copies <= whole) return std::nullopt;

  division.copies = std::max<std::size_t>(1, Deal(hands, division.copies));
  for (const Hand& hand : hands) {
    if (hand.slots.none()) continue;
    division.shares[hand.offer->node] = hand.slots;
    division.rooms[hand.offer->node] = RoomAtFilling(*hand.offer, last);
  }
  return division;
}

std::size_t Division::Orphans() const {
  Slots kept;
  for (const auto& [node, slots] : shares) kept |= slots;
  return kSlots - kept.count();
}

}  // namespace warmset::csi
