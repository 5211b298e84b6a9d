#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "base/slots.h"

namespace warmset::csi {

// Splits copies that are too big for one node into shards. A shard is the set of slots (see
// base/slots.h) that one node keeps.
//
// Slots are assigned explicitly, not hashed to nodes. That way each node gets as many as it has
// room for, adding a node moves no slot, and losing a node moves only that node's slots.
struct ShardAssignment {
  static constexpr std::size_t kMaxNodes = 64;

  // A node that could keep a shard of the claim.
  struct Candidate {
    std::string node;
    std::uint64_t room_bytes = 0;
    bool serves_peers = true;  // Peers can reach the node.
    Slots slots;               // The slots last assigned to the node; all slots for a whole copy.
    bool done = false;         // The node has loaded `slots`.
    // Set if the node ran out of room: the fraction of the bytes of `slots` that it had loaded.
    std::optional<double> filled_fraction;
  };

  // A node can run out of room early, because of tiny files or larger than average slots. The node
  // is then assigned no more than it was able to hold, until its room grows.
  struct Limit {
    std::uint64_t room_bytes = 0;
    double usable_bytes = 0;
  };

  // Assigns shards for `wanted` copies of `bytes` each. `candidates` are sorted best first, and
  // `last` may be null. Returns nullopt if whole copies would do as well. If `last` is set, only
  // the nodes that already have slots are considered for whole copies.
  static std::optional<ShardAssignment> Make(std::uint64_t bytes, std::size_t wanted,
                                             std::span<const Candidate> candidates,
                                             const ShardAssignment* last);

  // How many slots no node has room for.
  std::size_t UnassignedSlots() const;

  std::map<std::string, Slots> shards;
  std::size_t copies = 1;
  std::map<std::string, Limit> limits;
};

}  // namespace warmset::csi
