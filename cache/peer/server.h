#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/net/tls.h"
#include "base/threads.h"
#include "cache/index/index.h"
#include "cache/index/lister.h"
#include "cache/peer/block_service.h"
#include "cache/peer/peer_client.h"

namespace warmset::peer {

// What the server uses of an open volume. Each pointer keeps its object working while it is held.
struct ServedVolume {
  std::shared_ptr<const origin::Origin> origin;
  std::shared_ptr<fetch::Fetcher> fetcher;
  std::shared_ptr<index::Index> index;
  std::shared_ptr<index::Lister> lister;
  std::shared_ptr<const PeerClient> client;
};

// Serves other nodes, for as long as it lives. Each must show a node's certificate, and with each
// request a token for that node. A token opens one dataset's blocks, and one volume's listing.
class Server {
 public:
  // How it finds what this node has. They are called from many threads.
  struct Lookups {
    // The locations of a dataset's sources, if it has a cache here, open or idle.
    std::function<std::vector<std::string>(const std::string& dataset_id)> roots_of;
    // Nothing if the volume is not open.
    std::function<std::optional<ServedVolume>(const std::string& volume_id)> find;
  };

  // Callers wait until the network has an identity. See BlockService for `buffers`.
  Server(Fd listener, const Network& network, store::Store& store, Pool& buffers, Lookups lookups);

  // Where it listens, as IP:PORT. Empty if that cannot be found out.
  std::string address() const { return AddressOf(listener_).value_or(""); }

 private:
  class Connection;

  void Listen(const std::stop_token& stop);

  const Fd listener_;
  const Network& network_;
  const Lookups lookups_;
  BlockService blocks_;
  std::atomic<int> connections_ = 0;
  std::atomic<int> listing_transfers_ = 0;
  ThreadGroup threads_;
};

}  // namespace warmset::peer
