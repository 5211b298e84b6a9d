#include "cache/peer/routing_table.h"

#include <xxhash.h>

#include <algorithm>

#include "cache/fetch/blocks.h"
#include "proto/node.pb.h"

namespace warmset::peer {
namespace {

std::uint64_t HashOf(const std::string& node) { return XXH3_64bits(node.data(), node.size()); }

// Two hashes, mixed by the last steps of SplitMix64.
std::uint64_t Score(std::uint64_t one, std::uint64_t other) {
  std::uint64_t score = one ^ other;
  score = (score ^ score >> 30) * 0xbf58476d1ce4e5b9;
  score = (score ^ score >> 27) * 0x94d049bb133111eb;
  return score ^ score >> 31;
}

}  // namespace

Route::Route(const node::PeerGroup& circle, const std::string& self) : own_hash_(HashOf(self)) {
  for (const node::Member& member : circle.members()) {
    members_.push_back({.node = member.node(),
                        .hash = HashOf(member.node()),
                        .attends = member.attends(),
                        .fetches = member.fetches(),
                        .listed = member.listed(),
                        .holds_some = member.holds() != node::Member::NOTHING,
                        .holds_all = member.holds() == node::Member::ALL,
                        .slots = DecodeSlots(member.slots()),
                        .newest_stamp = member.newest_stamp()});
  }
  self_ = Find(self);
}

std::optional<std::size_t> Route::Find(const std::string& node) const {
  const auto found = std::ranges::find(members_, node, &Member::node);
  return found == members_.end() ? std::nullopt
                                 : std::optional<std::size_t>(found - members_.begin());
}

Route::Members Route::Homes(const store::BlockKey& key) const {
  const std::uint64_t stripe = fetch::HashOfStripe(key);
  const std::size_t slot = fetch::SlotOf(key);
  Members homes;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (members_[i].fetches || members_[i].slots[slot]) homes.push_back(i);
  }
  std::ranges::sort(homes, std::greater(), [&](std::size_t i) {
    return std::pair<bool, std::uint64_t>(members_[i].slots[slot], Score(stripe, members_[i].hash));
  });
  return homes;
}

std::optional<std::size_t> Route::HomeOf(const store::BlockKey& key,
                                         const std::function<bool(std::size_t)>& usable) const {
  for (const std::size_t home : Homes(key)) {
    if (home == self_) break;
    if (usable(home)) return home;
  }
  return std::nullopt;
}

Route::Members Route::HoldersOf(const store::BlockKey& key) const {
  // The best of the others was its home before this node came. It is asked whatever it has
  // reported, since a count lags.
  Members homes = Homes(key);
  std::erase(homes, self_);
  const std::size_t former = homes.empty() ? members_.size() : homes.front();
  const std::size_t slot = fetch::SlotOf(key);

  Members holders;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (i != self_ && (members_[i].holds_some || i == former)) holders.push_back(i);
  }
  // What a home holds is mostly its own share, which this block is not in.
  const std::uint64_t stripe = fetch::HashOfStripe(key);
  std::ranges::sort(holders, std::greater(), [&](std::size_t i) {
    const Member& member = members_[i];
    return std::tuple(member.holds_all || member.slots[slot], i == former, !member.fetches,
                      Score(stripe, member.hash));
  });
  return holders;
}

void Route::Shuffle(Members& members) const {
  std::ranges::sort(members, {}, [&](std::size_t i) { return Score(own_hash_, members_[i].hash); });
}

Route::Members Route::Attending(std::size_t before, bool listed) const {
  Members found;
  for (std::size_t i = 0; i < before; ++i) {
    const Member& member = members_[i];
    if (i != self_ && member.attends && (member.listed || !listed)) found.push_back(i);
  }
  if (!self_) Shuffle(found);
  return found;
}

Route::Members Route::Seniors() const {
  return Attending(self_.value_or(members_.size()), /*listed=*/false);
}

bool Route::IsSeniorTo(const std::string& node) const {
  return self_ && *self_ < Find(node).value_or(members_.size());
}

Route::Members Route::Listed() const { return Attending(members_.size(), /*listed=*/true); }

Route::Members Route::Newest() const {
  Members found;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (i != self_ && members_[i].newest_stamp > 0) found.push_back(i);
  }
  Shuffle(found);
  return found;
}

std::uint64_t Route::NewestStamp() const {
  const Members newest = Newest();
  return newest.empty() ? 0 : members_[newest.front()].newest_stamp;
}

}  // namespace warmset::peer
