#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <stop_token>

#include "cache/fetch/blocks.h"
#include "cache/fetch/concurrency_limiter.h"

namespace warmset::fetch {

// The other nodes that can help with one volume. Each stripe has a home: the one node that gets it
// for all of them, from a node that holds it or else from the origin. Safe to call from many
// threads.
class Peers {
 public:
  struct PeerRead {
    const Source& source;
    BlockRange range;                       // No longer than a stripe.
    const std::atomic<Priority>& priority;  // It rises if a reader comes to wait.
    std::span<char> out;                    // For all of the range.
    std::stop_token stop;
  };

  virtual ~Peers() = default;

  // Whether the block's home is another node. It does not wait.
  virtual bool HasRemoteOwner(const store::BlockKey& key) = 0;

  // These return how many blocks, from the first on, are now in `out` and checked. A node that is
  // dead, slow or wrong makes that fewer, and is never an error.
  virtual std::uint32_t ReadFromOwnerNode(const PeerRead& errand) = 0;
  virtual std::uint32_t ReadFromHolders(const PeerRead& errand) = 0;
};

}  // namespace warmset::fetch
