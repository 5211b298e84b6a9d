#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "fuse/mount/connection.h"
#include "proto/node.pb.h"

namespace warmset::fuse {

// One of the processes that keep a node's mounts alive: the plugin, and one or two sidecars.
//
// Holders find each other by their sockets in a shared folder, and each copies whatever the others
// hold: every live connection, and the newest desired state. Nobody is in charge and nothing is
// ever withdrawn, since the kernel tells each of them when a connection has ended. So any holder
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
    bool covered = false;
    // Some other holder holds all of it, if only a plugin or one that is leaving.
    bool shared = false;
  };

  // Returns once it has what the running holders have.
  static absl::StatusOr<std::unique_ptr<Holder>> Join(const std::string& folder, Role role);
  ~Holder();

  void Add(std::shared_ptr<const Connection> connection);

  // Gives `desired` a new revision, and returns that.
  std::uint64_t SetDesired(node::DesiredState desired);

  // Tells the others not to count on this holder.
  void AnnounceLeaving();

  View Look() const;
};

// Where the serving sidecar takes ControlRequests, given the holders' folder.
std::string ControlAddress(const std::string& folder);

}  // namespace warmset::fuse
