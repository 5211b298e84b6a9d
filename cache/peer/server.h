#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/threads.h"
#include "cache/peer/block_service.h"
#include "cache/peer/peer_client.h"

namespace warmset::peer {

// Serves other nodes, for as long as it lives. Each must show a node's certificate, and with each
// request a pass for that node. A pass opens one dataset's blocks, and one volume's listing.
class Server {
 public:
  struct Open {
    std::shared_ptr<volume::Volume> volume;  // Null if it is not open.
    std::shared_ptr<const PeerClient> client;
  };

  // What this node has. They are called from many threads.
  struct Lookups {
    // The locations of a dataset's sources, if it has a cache here, open or idle.
    std::function<std::vector<std::string>(const std::string& dataset_id)> roots_of;
    std::function<Open(const std::string& volume_id)> find;
  };

  // Callers wait until the network has an identity.
  Server(Fd listener, const Network& network, const volume::Services& services, Lookups lookups);

 private:
  class Conversation;

  void Listen(const std::stop_token& stop);

  const Fd listener_;
  const Network& network_;
  const Lookups lookups_;
  BlockService lending_;
  std::atomic<int> connections_ = 0;
  std::atomic<int> loans_ = 0;
  ThreadGroup threads_;
};

}  // namespace warmset::peer
