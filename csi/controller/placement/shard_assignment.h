#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "base/slots.h"

namespace warmset::csi {

// Copies that are too big for one node, and which node keeps which slots of them.
//
// Slots are handed out, and not hashed to nodes. So each node gets what it has room for, a new node
// moves nothing, and a lost one moves only its own.
struct ShardAssignment {
  static constexpr std::size_t kMaxNodes = 64;

  // What one node could do for a claim.
  struct Offer {
    std::string node;
    std::uint64_t room_bytes = 0;
    bool serves = true;  // Other nodes can reach it.
    Slots slots;         // What it was last told to keep; all of them for a whole copy.
    bool done = false;   // It has them.
    std::optional<double> filled_at;  // It ran out of room, holding this share of their bytes.
  };

  // A node can fill early, on tiny files or fat slots. It is then given no more than it has proved
  // to hold, until its room grows.
  struct Limit {
    std::uint64_t room_bytes = 0;
    double usable_bytes = 0;
  };

  // For `wanted` copies of `bytes` each. `offers` come best first, and `last` may be null. Nothing
  // if whole copies would do as well; once they are divided, on the nodes that have the parts.
  static std::optional<ShardAssignment> Make(std::uint64_t bytes, std::size_t wanted,
                                             std::span<const Offer> offers,
                                             const ShardAssignment* last);

  // How many slots no node has room for.
  std::size_t Orphans() const;

  std::map<std::string, Slots> shares;
  std::size_t copies = 1;
  std::map<std::string, Limit> limits;
};

}  // namespace warmset::csi
