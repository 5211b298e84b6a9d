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

RoutingTable::RoutingTable(const node::PeerGroup& peer_group, const std::string& self)
    : own_hash_(HashOf(self)) {
  for (const node::Member& member : peer_group.members()) {
    members_.push_back({.node = member.node(),
                        .hash = HashOf(member.node()),
                        .has_volume_open = member.attends(),
                        .fetches = member.fetches(),
                        .listed = member.listed(),
                        .holds_some = member.holds() != node::Member::NOTHING,
                        .holds_all = member.holds() == node::Member::ALL,
                        .slots = DecodeSlots(member.slots()),
                        .newest_stamp = member.newest_stamp()});
  }
  self_ = Find(self);
}

std::optional<std::size_t> RoutingTable::Find(const std::string& node) const {
  const auto found = std::ranges::find(members_, node, &Member::node);
  return found == members_.end() ? std::nullopt
                                 : std::optional<std::size_t>(found - members_.begin());
}

RoutingTable::Members RoutingTable::OwnerCandidates(const store::BlockKey& key) const {
  const std::uint64_t stripe = fetch::HashOfStripe(key);
  const std::size_t slot = fetch::SlotOf(key);
  Members candidates;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (members_[i].fetches || members_[i].slots[slot]) candidates.push_back(i);
  }
  std::ranges::sort(candidates, std::greater(), [&](std::size_t i) {
    return std::pair<bool, std::uint64_t>(members_[i].slots[slot], Score(stripe, members_[i].hash));
  });
  return candidates;
}

std::optional<std::size_t> RoutingTable::OwnerOf(
    const store::BlockKey& key, const std::function<bool(std::size_t)>& usable) const {
  for (const std::size_t owner : OwnerCandidates(key)) {
    if (owner == self_) break;
    if (usable(owner)) return owner;
  }
  return std::nullopt;
}

RoutingTable::Members RoutingTable::CachingPeersOf(const store::BlockKey& key) const {
  // The best other candidate was the block's owner before this node joined. It is included even if
  // it has reported no cached data, because reports lag.
  Members candidates = OwnerCandidates(key);
  std::erase(candidates, self_);
  const std::size_t former_owner = candidates.empty() ? members_.size() : candidates.front();
  const std::size_t slot = fetch::SlotOf(key);

  Members peers;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (i != self_ && (members_[i].holds_some || i == former_owner)) peers.push_back(i);
  }
  // A member that fetches mostly caches the blocks that it owns, and it does not own this one, so
  // such members come last.
  const std::uint64_t stripe = fetch::HashOfStripe(key);
  std::ranges::sort(peers, std::greater(), [&](std::size_t i) {
    const Member& member = members_[i];
    return std::tuple(member.holds_all || member.slots[slot], i == former_owner, !member.fetches,
                      Score(stripe, member.hash));
  });
  return peers;
}

void RoutingTable::Shuffle(Members& members) const {
  std::ranges::sort(members, {}, [&](std::size_t i) { return Score(own_hash_, members_[i].hash); });
}

RoutingTable::Members RoutingTable::WithVolumeOpen(std::size_t before, bool listed) const {
  Members found;
  for (std::size_t i = 0; i < before; ++i) {
    const Member& member = members_[i];
    if (i != self_ && member.has_volume_open && (member.listed || !listed)) found.push_back(i);
  }
  if (!self_) Shuffle(found);
  return found;
}

RoutingTable::Members RoutingTable::OlderMembers() const {
  return WithVolumeOpen(self_.value_or(members_.size()), /*listed=*/false);
}

bool RoutingTable::IsOlderThan(const std::string& node) const {
  return self_ && *self_ < Find(node).value_or(members_.size());
}

RoutingTable::Members RoutingTable::WithListing() const {
  return WithVolumeOpen(members_.size(), /*listed=*/true);
}

RoutingTable::Members RoutingTable::WithNewestListing() const {
  Members found;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (i != self_ && members_[i].newest_stamp > 0) found.push_back(i);
  }
  Shuffle(found);
  return found;
}

std::uint64_t RoutingTable::NewestStamp() const {
  const Members newest = WithNewestListing();
  return newest.empty() ? 0 : members_[newest.front()].newest_stamp;
}

}  // namespace warmset::peer
