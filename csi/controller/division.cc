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

double InflationOf(std::span<const Offer> offers, double known) {
  for (const Offer& offer : offers) {
    if (offer.full_at_bytes.value_or(0) == 0) continue;
    known = std::max(
        known, static_cast<double>(offer.room_bytes) / static_cast<double>(*offer.full_at_bytes));
  }
  return std::min(known, kMostInflation);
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

// Gives each slot to `copies` hands, and uses no more hands than it must.
void Deal(std::vector<Hand>& hands, std::size_t copies) {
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
}

}  // namespace

std::optional<Division> Division::Make(std::uint64_t bytes, std::size_t wanted,
                                       std::span<const Offer> offers, const Division* last) {
  Division division{.inflation = InflationOf(offers, last == nullptr ? 1 : last->inflation)};
  const double room_of_a_copy = static_cast<double>(bytes) * division.inflation;
  // It takes more room to join a copy than to leave it whole, or the two could take turns.
  const std::size_t whole = std::ranges::count_if(offers, [&](const Offer& offer) {
    return (offer.done && offer.slots.all()) ||
           static_cast<double>(offer.room_bytes) * (last == nullptr ? 1 : kFill) >= room_of_a_copy;
  });
  if (whole >= std::min(wanted, offers.size())) return std::nullopt;

  std::vector<Hand> hands = HandsOf(offers, room_of_a_copy, last != nullptr);
  std::size_t quotas = 0;
  for (const Hand& hand : hands) quotas += hand.quota;
  division.copies = std::clamp<std::size_t>(quotas / kSlots, 1, wanted);
  if (hands.size() < (last == nullptr ? 2 : 1) || division.copies <= whole) return std::nullopt;

  Deal(hands, division.copies);
  for (const Hand& hand : hands) {
    if (hand.slots.any()) division.shares[hand.offer->node] = hand.slots;
  }
  return division;
}

std::size_t Division::Orphans() const {
  Slots kept;
  for (const auto& [node, slots] : shares) kept |= slots;
  return kSlots - kept.count();
}

}  // namespace warmset::csi
