#include "csi/controller/placement/reservations.h"

#include <algorithm>
#include <vector>

namespace warmset::csi {

std::uint64_t Capped(const ClaimState& subject, std::optional<std::uint64_t> bytes) {
  if (subject.budget_bytes == 0) return bytes.value_or(0);
  return std::min(subject.budget_bytes, bytes.value_or(UINT64_MAX));
}

bool TakeAll(std::span<const Need> needs, Room& room) {
  bool fits = true;
  for (const bool named : {true, false}) {
    for (const auto& [bytes, subject] : needs) {
      const std::string& tier = subject->options().tier;
      if (tier.empty() != named) fits &= room.Take(tier, bytes);
    }
  }
  return fits;
}

void Reservations::Make(const Host& host, const ClaimState& subject, Cause cause,
                        std::size_t slots) {
  std::optional<std::uint64_t> bytes = subject.selected_bytes;
  if (cause == Cause::kMount) {
    const node::VolumeReport* listed = subject.spread->newest;
    bytes = listed == nullptr ? std::nullopt : std::optional(listed->bytes());
  } else if (!bytes && subject.ProgressOn(host).state() == node::WarmReport::FAILED) {
    bytes = 0;  // Or a mistyped source would keep its whole size from others.
  } else if (bytes > 0U) {
    // What readers have added to a selection is kept along with it.
    bytes = std::max(*bytes * slots / kSlots, host.BytesOf(subject.dataset->id));
  }
  promised_[&host][subject.dataset->id][{&subject, cause}] = Capped(subject, bytes);
}

void Reservations::Withdraw(const Host& host, const ClaimState& subject, Cause cause) {
  promised_[&host][subject.dataset->id].erase({&subject, cause});
}

Room Reservations::RoomOn(const Host& host, ClaimStates except) {
  std::vector<Need> needs;
  for (const auto& [id, promises] : promised_[&host]) {
    if (std::ranges::any_of(except, [&](const ClaimState* s) { return s->dataset->id == id; }))
      continue;
    Need most;
    for (const auto& [to, bytes] : promises) {
      if (bytes > most.bytes) most = {bytes, to.first};
    }
    if (most.bytes > 0) needs.push_back(most);
  }
  Room room = host.room;
  TakeAll(needs, room);
  return room;
}

}  // namespace warmset::csi
