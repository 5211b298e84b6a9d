#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <stop_token>

#include "cache/fetch/blocks.h"
#include "cache/fetch/concurrency_limiter.h"

namespace warmset::fetch {

// The other nodes that share one volume's blocks. Each block has one owner node, chosen by the hash
// of its stripe. The owner node fetches the block for all nodes: from a peer that has it
// cached if there is one, and otherwise from the origin. Safe to call from many threads and fibers.
class Peers {
 public:
  struct PeerRead {
    const SourceObject& source;
    BlockRange range;                       // No longer than a stripe.
    const std::atomic<Priority>& priority;  // Raised if a reader starts waiting.
    std::span<char> out;                    // Large enough for the whole range.
    std::stop_token stop;
  };

  virtual ~Peers() = default;

  // Whether the block's owner node is another node. Does not block.
  virtual bool HasRemoteOwner(const store::BlockKey& key) = 0;

  // Whether another node may have the block cached. Does not block.
  virtual bool HasCachingPeers(const store::BlockKey& key) = 0;

  // These return how many blocks at the start of the range are now in `out` and verified. A peer
  // that is down, slow or sends bad data reduces the count, and never causes an error.
  virtual std::uint32_t ReadFromOwnerNode(const PeerRead& read) = 0;
  virtual std::uint32_t ReadFromCachingPeers(const PeerRead& read) = 0;
};

}  // namespace warmset::fetch
