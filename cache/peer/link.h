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

// How long a node may take. A test shortens these.
struct Timeouts {
  absl::Duration silence = absl::Seconds(3);
  // For a block, or for word that it is being fetched; and then for the fetch. Work that no reader
  // waits for has four times as long.
  absl::Duration answer = absl::Seconds(3);
  absl::Duration fetch = absl::Seconds(10);
};

// The way to one other node's blocks, for all of this node's volumes. It connects when it is first
// needed, and hangs up when it is idle. Safe to call from many threads.
//
// A node that fails or is slow is left alone for a while, and is used again only once it has been
// reached in the background. So its death costs one wait, for those who were asking at the time.
class Link {
 public:
  using Dial = std::function<absl::StatusOr<std::unique_ptr<FrameChannel>>(const std::stop_token&)>;

  Link(std::string node, Dial dial, const Timeouts& timeout)
      : node_(std::move(node)), dial_(std::move(dial)), timeout_(timeout) {}

  const std::string& node() const { return node_; }

  // It does not wait. A node whose fetches are slow may still lend what it has.
  bool IsUsable(bool to_fetch);

  // As in fetch::Peers. `location` is the object's, as its id was made from.
  std::uint32_t Ask(const fetch::Peers::PeerRead& errand, const std::string& location,
                    const std::string& pass, bool to_fetch);

  // A connection that is the caller's alone.
  absl::StatusOr<std::unique_ptr<FrameChannel>> DialAnew(const std::stop_token& stop) const {
    return dial_(stop);
  }

 private:
  struct Call;

  bool IsUsableLocked(bool to_fetch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Connect() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Await(Call& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Shun(std::string_view cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Run(const std::stop_token& stop);
  absl::Status Converse(const std::stop_token& stop);
  absl::Status Take(FrameChannel& wire, const v1::BlockReply& reply, std::size_t body_bytes);

  const std::string node_;
  const Dial dial_;
  const Timeouts timeout_;

  Mutex mutex_;
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  bool lost_ ABSL_GUARDED_BY(mutex_) = false;    // The last connection failed, and none is up.
  bool ailing_ ABSL_GUARDED_BY(mutex_) = false;  // It has given no block since its last fault.
  FrameChannel* wire_ ABSL_GUARDED_BY(mutex_) = nullptr;  // While it is up.
  absl::Time shunned_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time no_fetch_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  Backoff backoff_ ABSL_GUARDED_BY(mutex_){absl::Milliseconds(250), absl::Seconds(30)};
  std::uint64_t last_number_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::uint64_t, Call*> calls_ ABSL_GUARDED_BY(mutex_);

  ThreadGroup threads_;
};

}  // namespace warmset::peer
