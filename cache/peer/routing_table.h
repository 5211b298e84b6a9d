#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/slots.h"
#include "cache/store/block.h"

namespace warmset::node {
class PeerGroup;
}  // namespace warmset::node

namespace warmset::peer {

// Decides which members of a volume's peer group this node sends each request to. Immutable, and
// does no I/O. Members are identified by their index in the peer group. No result includes this
// node.
class RoutingTable {
 public:
  using Members = std::vector<std::size_t>;

  RoutingTable(const node::PeerGroup& peer_group, const std::string& self);

  // Returns the block's owner node: a usable member that is assigned the block's slot, or else one
  // that fetches from the origin. Returns nullopt if this node is the owner, or if no member is
  // usable. All nodes make the same choice, by rendezvous hashing, so a member that joins or leaves
  // moves only its own share.
  std::optional<std::size_t> OwnerOf(const store::BlockKey& key,
                                     const std::function<bool(std::size_t)>& usable) const;

  // The members that may have the block cached, most likely first.
  Members CachingPeersOf(const store::BlockKey& key) const;

  // The members whose listing this node may wait for, best first. A member waits only for older
  // members, so there are no cycles. In a large cluster, nodes outside the peer group spread their
  // requests over all the members.
  Members OlderMembers() const;
  bool IsOlderThan(const std::string& node) const;

  // The members that have the volume open and have a listing.
  Members WithListing() const;

  // The members that have the newest listing, which all nodes should load, and that listing's
  // stamp. Empty and 0 while all the listings are equal.
  Members WithNewestListing() const;
  std::uint64_t NewestStamp() const;

 private:
  struct Member {
    std::string node;
    std::uint64_t hash = 0;
    bool has_volume_open = false;
    bool fetches = false;
    bool listed = false;
    bool holds_some = false;
    bool holds_all = false;
    Slots slots;
    std::uint64_t newest_stamp = 0;
  };

  std::optional<std::size_t> Find(const std::string& node) const;
  // Sorts `members` into a pseudo-random order that is specific to this node.
  void Shuffle(Members& members) const;
  // All candidates for the block's owner node, including this node, best first.
  Members OwnerCandidates(const store::BlockKey& key) const;
  Members WithVolumeOpen(std::size_t before, bool listed) const;

  std::vector<Member> members_;
  std::uint64_t own_hash_;
  std::optional<std::size_t> self_;
};

}  // namespace warmset::peer
