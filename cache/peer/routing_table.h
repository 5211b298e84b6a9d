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

// Whom one node asks for what, given a volume's circle. It does no I/O, and never changes. Members
// are known by their place in the circle, and no answer names the node itself.
class Route {
 public:
  using Members = std::vector<std::size_t>;

  Route(const node::PeerGroup& circle, const std::string& self);

  // One that keeps the block's slot, or else one that fetches; nothing if it is this node. All
  // nodes choose alike, by rendezvous hashing, so a member that comes or goes moves only its own
  // share.
  std::optional<std::size_t> HomeOf(const store::BlockKey& key,
                                    const std::function<bool(std::size_t)>& usable) const;

  // Those that may hold the block, the likeliest first.
  Members HoldersOf(const store::BlockKey& key) const;

  // Those that this node may wait for to list, the best first. Every member waits for an older
  // one, and so never in a ring. The other nodes of a large cluster share the members out.
  Members Seniors() const;
  bool IsSeniorTo(const std::string& node) const;

  // Those that have a listing.
  Members Listed() const;

  // Those whose listing all are to take, and its stamp. None, and 0, while the listings agree.
  Members Newest() const;
  std::uint64_t NewestStamp() const;

 private:
  struct Member {
    std::string node;
    std::uint64_t hash = 0;
    bool attends = false;
    bool fetches = false;
    bool listed = false;
    bool holds_some = false;
    bool holds_all = false;
    Slots slots;
    std::uint64_t newest_stamp = 0;
  };

  std::optional<std::size_t> Find(const std::string& node) const;
  // In an order that is this node's own.
  void Shuffle(Members& members) const;
  // All that could be the block's home, this node included, the best first.
  Members Homes(const store::BlockKey& key) const;
  Members Attending(std::size_t before, bool listed) const;

  std::vector<Member> members_;
  std::uint64_t own_hash_;
  std::optional<std::size_t> self_;
};

}  // namespace warmset::peer
