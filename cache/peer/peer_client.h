#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cache/fetch/peers.h"
#include "cache/index/listing_source.h"
#include "cache/peer/network.h"
#include "cache/peer/routing_table.h"

namespace warmset::node {
class PeerGroup;
}  // namespace warmset::node

namespace warmset::peer {

// The other nodes, as one volume has them: its circle, and a link to each member. Safe to call from
// many threads.
class PeerClient : public fetch::Peers, public index::ListingSource {
 public:
  // `origin` is the volume's, and is asked only where objects are.
  PeerClient(Network& network, std::shared_ptr<const origin::Origin> origin)
      : network_(network), origin_(std::move(origin)) {}

  // Until this is called, with the network's identity set, there is nobody to ask.
  void SetPeerGroup(const node::PeerGroup& circle);

  // Whether that node may wait for this one to list. See Route::Seniors.
  bool IsSeniorTo(const std::string& node) const;

  // See Route::Newest.
  std::uint64_t NewestStamp() const;

  bool HasRemoteOwner(const store::BlockKey& key) override;
  std::uint32_t ReadFromOwnerNode(const PeerRead& errand) override;
  std::uint32_t ReadFromHolders(const PeerRead& errand) override;

  absl::StatusOr<ListingResult> Borrow(const ListingRequest& wish,
                                       const origin::PageSink& sink) override;
  bool Vouch(const std::string& identity, const std::stop_token& stop) override;

 private:
  struct Roster {
    Link* HomeOf(const store::BlockKey& key) const;
    // The first few of them that are usable.
    std::vector<Link*> Reach(const Route::Members& members) const;
    Route::Members LendersOf(Which which) const;

    Route route;
    std::vector<std::shared_ptr<Link>> links;  // As in the route.
    std::string pass;
  };

  std::shared_ptr<const Roster> roster() const;

  Network& network_;
  const std::shared_ptr<const origin::Origin> origin_;
  mutable Mutex mutex_;
  std::shared_ptr<const Roster> roster_ ABSL_GUARDED_BY(mutex_);  // Null while it is alone.
};

}  // namespace warmset::peer
