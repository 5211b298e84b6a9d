#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>

#include "base/backoff.h"
#include "base/threads.h"
#include "cache/fetch/peers.h"
#include "cache/peer/frame_channel.h"

namespace warmset::peer {

namespace v1 {
class BlockReply;
}  // namespace v1

// Timeouts for requests to a peer. Tests shorten them.
struct Timeouts {
  absl::Duration silence = absl::Seconds(3);  // To connect, and between any two frames.
  // `reply` limits the wait for a block or for a FETCHING reply. After a FETCHING reply, `fetch`
  // applies instead. Both are four times as long if no reader is waiting.
  absl::Duration reply = absl::Seconds(3);
  absl::Duration fetch = absl::Seconds(10);
};

// The connection for block requests to one peer, shared by all of this node's volumes. It connects
// on first use, and disconnects when idle. Safe to call from many threads.
//
// A peer that fails or is slow is suspended for a backoff period. If the connection was lost, the
// peer is used again only after a background reconnect succeeds. A dead peer therefore costs one
// timeout, and only to the requests that were in flight.
class Link {
 public:
  using Dial = std::function<absl::StatusOr<std::unique_ptr<FrameChannel>>(const std::stop_token&)>;

  Link(std::string node, Dial dial, const Timeouts& timeouts)
      : node_(std::move(node)), dial_(std::move(dial)), timeouts_(timeouts) {}

  const std::string& node() const { return node_; }

  // Does not block. A peer whose origin fetches are slow is unusable `as_owner`, but may still
  // serve the blocks that it has cached.
  bool IsUsable(bool as_owner);

  // Returns the number of blocks read, as in fetch::Peers. `location` is the location from which
  // the object's id was computed.
  std::uint32_t ReadBlocks(const fetch::Peers::PeerRead& read, const std::string& location,
                           const std::string& token, bool as_owner);

  // Opens a separate connection for the caller's exclusive use.
  absl::StatusOr<std::unique_ptr<FrameChannel>> DialDedicated(const std::stop_token& stop) const {
    return dial_(stop);
  }

 private:
  struct Call;

  bool IsUsableLocked(bool as_owner) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Connect() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Await(Call& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Suspend(std::string_view cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Run(const std::stop_token& stop);
  absl::Status RunConnection(const std::stop_token& stop);
  absl::Status HandleReply(FrameChannel& channel, const v1::BlockReply& reply,
                           std::size_t body_bytes);

  const std::string node_;
  const Dial dial_;
  const Timeouts timeouts_;

  Mutex mutex_;
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  // The last connection failed, and none is up.
  bool connection_lost_ ABSL_GUARDED_BY(mutex_) = false;
  bool failing_ ABSL_GUARDED_BY(mutex_) = false;  // No block received since the last failure.
  FrameChannel* channel_ ABSL_GUARDED_BY(mutex_) = nullptr;  // Null while disconnected.
  absl::Time suspended_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time no_fetch_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  Backoff backoff_ ABSL_GUARDED_BY(mutex_){absl::Milliseconds(250), absl::Seconds(30)};
  std::uint64_t last_number_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::uint64_t, Call*> calls_ ABSL_GUARDED_BY(mutex_);

  ThreadGroup threads_;
};

}  // namespace warmset::peer
