#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "base/net/channel.h"
#include "base/status.h"
#include "base/threads.h"
#include "fuse/mount/connection.h"
#include "proto/handover.pb.h"
#include "proto/node.pb.h"

namespace warmset::fuse {

// One of the processes that keep a node's mounts alive by holding their FUSE descriptors open: the
// plugin, and one or two sidecars.
//
// Holders discover each other through their sockets in a shared directory. Each one replicates the
// state of the others: every live connection, and the newest desired state. There is no leader, and
// there are no removal messages, because the kernel tells each holder when a connection has ended.
// So any holder can die, and its successor recovers the whole state from any other.
//
// Safe to call from many threads.
class Holder {
 public:
  enum class Role { kPlugin, kSidecar };

  struct View {
    std::vector<std::shared_ptr<const Connection>> connections;  // The live ones.
    node::DesiredState desired;
    bool served = false;  // Some sidecar is serving.
    // Another sidecar, which is not leaving, has all of this holder's state, so this one may exit.
    bool held_by_sidecar = false;
    // Some other holder has all of this holder's state. It may be a plugin, or may be leaving.
    bool held_by_peer = false;
  };

  // Returns once the new holder has the state of the running ones. If `directory` is empty, the
  // holder has no peers.
  static absl::StatusOr<std::unique_ptr<Holder>> Join(const std::string& directory, Role role);
  ~Holder();

  void Add(std::shared_ptr<const Connection> connection);

  // Stores `desired` under a new revision, and returns the revision.
  std::uint64_t SetDesired(node::DesiredState desired);

  // Tells the other holders that this one is about to exit.
  void AnnounceLeaving();

  // Tells the other holders whether this sidecar has a working server.
  void SetServing(bool serving);

  View GetView() const;

  // Sends this holder's state over `channel`, and then each change, until the other end closes the
  // channel or `stop` is requested.
  void SendUpdates(const Channel& channel, const std::stop_token& stop);

 private:
  Holder(std::string directory, Role role) : directory_(std::move(directory)), role_(role) {}

  void FindPeers();
  void ReceiveUpdates(const std::string& peer, const Channel& channel, const std::stop_token& stop);
  void DropEnded();
  void Changed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  handover::Summary Summarize() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string directory_;
  const Role role_;
  const std::string name_ = UniqueName() + ".holder";
  Fd listener_;

  mutable Mutex mutex_;
  CondVar changed_;
  std::uint64_t changes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::string, std::shared_ptr<const Connection>> connections_ ABSL_GUARDED_BY(mutex_);
  node::DesiredState desired_ ABSL_GUARDED_BY(mutex_);
  bool serving_ ABSL_GUARDED_BY(mutex_) = false;
  bool leaving_ ABSL_GUARDED_BY(mutex_) = false;
  // By socket name. The value is empty until the peer's first summary arrives.
  std::map<std::string, std::optional<handover::Summary>> peers_ ABSL_GUARDED_BY(mutex_);

  ThreadGroup threads_;
};

// One update from Holder::SendUpdates.
struct HolderUpdate {
  std::vector<std::shared_ptr<const Connection>> new_connections;
  handover::Summary summary;
};

//   Unavailable: the holder is gone.  IsNewerFormat: it uses a newer protocol version.
absl::StatusOr<HolderUpdate> ReceiveHolderUpdate(const Channel& channel);

// The socket on which the serving sidecar accepts ControlRequests, given the holders' directory.
std::string ControlAddress(const std::string& directory);

}  // namespace warmset::fuse
