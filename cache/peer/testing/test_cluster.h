#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "absl/time/clock.h"
#include "base/net/peer_token.h"
#include "cache/peer/server.h"
#include "cache/volume/testing/owned_origin.h"
#include "cache/volume/testing/test_node.h"
#include "proto/node.pb.h"

namespace warmset::peer {

// Nodes with real disks that talk over TLS on loopback, and share one volume on one origin. The
// test acts as the controller: it edits the nodes' specs, and calls PublishPeerGroup.
class TestCluster {
 public:
  // Long enough that a busy machine is not mistaken for a dead node.
  static constexpr Timeouts kLong{absl::Minutes(1), absl::Minutes(1), absl::Minutes(1)};

  class Node {
   public:
    Node(TestCluster& cluster, const std::string& name, const Timeouts& timeouts);

    volume::Components& Open(bool accept_saved_listing = true);
    void Close();
    volume::Components& opened();

    // Reads a whole file. Safe to call from many threads.
    absl::StatusOr<std::string> Read(const std::string& path);

    node::Member member;  // This node's entry in the peer group.
    node::VolumeSpec spec;
    PeerToken token;
    volume::TestNode local;
    Network network;
    std::shared_ptr<PeerClient> client;

   private:
    std::optional<ServedVolume> Find();

    TestCluster& cluster_;
    Mutex mutex_;
    std::shared_ptr<volume::Components> opened_ ABSL_GUARDED_BY(mutex_);

   public:
    std::optional<Server> server;
  };

  Node& Add(const Timeouts& timeouts = kLong);
  // Sends every node the peer group, with the members in the order in which they were added.
  void PublishPeerGroup();

  node::Identity IdentityOf(const std::string& name) const;

  const std::shared_ptr<volume::OwnedOrigin> origin = std::make_shared<volume::OwnedOrigin>();
  CertificateAuthority authority = test::Ok(MakeAuthority(absl::Now(), absl::Hours(1)));
  std::string root = origin->Locate("");  // The dataset's location, as the servers see it.
  bool writable = false;                  // For the nodes that are added next.
  std::deque<Node> nodes;
};

}  // namespace warmset::peer
