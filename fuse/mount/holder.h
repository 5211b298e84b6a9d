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

// One of the processes that keep a node's mounts alive: the plugin, and one or two sidecars.
//
// Holders find each other by their sockets in a shared directory, and each copies whatever the
// others hold: every live connection, and the newest desired state. Nobody is in charge and nothing
// is ever withdrawn, since the kernel tells each of them when a connection has ended. So any holder
// can be lost, and its successor learns everything from any other.
//
// Safe to call from many threads.
class Holder {
 public:
  enum class Role { kPlugin, kSidecar };

  struct View {
    std::vector<std::shared_ptr<const Connection>> connections;  // The live ones.
    node::DesiredState desired;
    bool served = false;  // Some sidecar is serving.
    // A sidecar that is not leaving holds all that this holder does, so this one could go.
    bool held_by_sidecar = false;
    // Some other holder holds all of it, if only a plugin or one that is leaving.
    bool shared = false;
  };

  // Returns once it has what the running holders have. With no directory, it stays alone.
  static absl::StatusOr<std::unique_ptr<Holder>> Join(const std::string& directory, Role role);
  ~Holder();

  void Add(std::shared_ptr<const Connection> connection);

  // Gives `desired` a new revision, and returns that.
  std::uint64_t SetDesired(node::DesiredState desired);

  // Tells the others not to count on this holder.
  void AnnounceLeaving();

  // Tells the others whether this sidecar has a working server.
  void SetServing(bool serving);

  View GetView() const;

  // Keeps the other end of `channel` up to date, until it hangs up or `stop` is requested.
  void Feed(const Channel& channel, const std::stop_token& stop);

 private:
  Holder(std::string directory, Role role) : directory_(std::move(directory)), role_(role) {}

  void FindPeers();
  void Follow(const std::string& peer, const Channel& channel, const std::stop_token& stop);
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
  // By the name of their socket. Empty until a peer's first summary.
  std::map<std::string, std::optional<handover::Summary>> peers_ ABSL_GUARDED_BY(mutex_);

  ThreadGroup threads_;
};

// One round of what Holder::Feed sends.
struct HolderUpdate {
  std::vector<std::shared_ptr<const Connection>> new_connections;
  handover::Summary summary;
};

//   Unavailable: the holder is gone.  IsNewerFormat: it speaks a newer version.
absl::StatusOr<HolderUpdate> ReceiveHolderUpdate(const Channel& channel);

// Where the serving sidecar takes ControlRequests, given the holders' directory.
std::string ControlAddress(const std::string& directory);

}  // namespace warmset::fuse
