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

// The parts of an open volume that the server uses. Each pointer keeps its object alive.
struct ServedVolume {
  std::shared_ptr<const origin::Origin> origin;
  std::shared_ptr<fetch::Fetcher> fetcher;
  std::shared_ptr<index::Index> index;
  std::shared_ptr<index::Lister> lister;
  std::shared_ptr<const PeerClient> client;
};

// Serves peers until it is destroyed. A peer must present a node certificate, and with each request
// a peer token issued to that node. A token grants access to one dataset's blocks and one volume's
// listing.
class Server {
 public:
  // Callbacks that find this node's data. They are called from many threads.
  struct Lookups {
    // Returns the locations of a dataset's sources, if the dataset has an open or idle cache here.
    std::function<std::vector<std::string>(const std::string& dataset_id)> roots_of;
    // Returns nullopt if the volume is not open.
    std::function<std::optional<ServedVolume>(const std::string& volume_id)> find;
  };

  // Accepts no connection until the network has an identity. See BlockService for `buffers`.
  Server(Fd listener, const Network& network, store::Store& store, Pool& buffers, Lookups lookups);

  // The listening address, as IP:PORT. Empty if it cannot be determined.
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
