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
// test plays the controller: it edits their specs, and has them convene.
class TestCluster {
 public:
  // Long enough that a busy machine is not taken for a dead node.
  static constexpr Timeouts kLong{absl::Minutes(1), absl::Minutes(1), absl::Minutes(1)};

  class Node {
   public:
    Node(TestCluster& cluster, const std::string& name, const Timeouts& timeout);

    volume::Components& Open(bool accept_saved_listing = true);
    void Close();
    volume::Components& opened();

    // One whole file. Safe to call from many threads.
    absl::StatusOr<std::string> Read(const std::string& path);

    node::Member member;  // How the others see it.
    node::VolumeSpec spec;
    PeerToken pass;
    volume::TestNode parts;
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

  Node& Add(const Timeouts& timeout = kLong);
  // Tells every node of all, in the order in which they were added.
  void PublishPeerGroup();

  node::Identity IdentityOf(const std::string& name) const;

  const std::shared_ptr<volume::OwnedOrigin> origin = std::make_shared<volume::OwnedOrigin>();
  CertificateAuthority authority = test::Ok(MakeAuthority(absl::Now(), absl::Hours(1)));
  std::string root = origin->Locate("");  // Of the dataset, as servers have it.
  std::deque<Node> nodes;
};

}  // namespace warmset::peer
