#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/fetch/peers.h"
#include "cache/index/listing_source.h"
#include "cache/peer/network.h"
#include "cache/peer/routing_table.h"
#include "cache/peer/search_results.h"

namespace warmset::node {
class PeerGroup;
}  // namespace warmset::node

namespace warmset::peer {

// One volume's client for its peers: the peer group, and a link to each member. Safe to call from
// many threads.
class PeerClient : public fetch::Peers, public index::ListingSource {
 public:
  // `origin` is the volume's origin. It is used only to compute the locations of objects.
  PeerClient(Network& network, std::shared_ptr<const origin::Origin> origin, bool writable)
      : network_(network), origin_(std::move(origin)), writable_(writable) {}

  // Sets the peer group. There are no peers until this is called while the network has an identity.
  void SetPeerGroup(const node::PeerGroup& peer_group);

  // Whether `node` may wait for this node's listing. See RoutingTable::OlderMembers.
  bool IsOlderThan(const std::string& node) const;

  // See RoutingTable::WithNewestListing.
  std::uint64_t NewestStamp() const;

  bool HasRemoteOwner(const store::BlockKey& key) override;
  bool HasCachingPeers(const store::BlockKey& key) override;
  std::uint32_t ReadFromOwnerNode(const PeerRead& read) override;
  std::uint32_t ReadFromCachingPeers(const PeerRead& read) override;

  absl::StatusOr<ListingResult> FetchListing(const ListingRequest& request,
                                             const origin::PageSink& sink) override;
  bool HasVerified(const std::string& identity, const std::stop_token& stop) override;

 private:
  struct Group {
    Link* OwnerOf(const store::BlockKey& key) const;
    // The links of the first few `members` that are usable.
    std::vector<Link*> UsableLinks(const RoutingTable::Members& members) const;
    RoutingTable::Members ListingCandidates(Which which) const;

    RoutingTable routes;
    std::vector<std::shared_ptr<Link>> links;  // Indexed like the routing table's members.
    std::string token;
  };

  std::shared_ptr<const Group> CurrentGroup() const;
  std::uint32_t ReadCached(const Group& group, Link& link, const PeerRead& read) const;
  std::uint32_t SearchAll(const Group& group, RoutingTable::Members members,
                          std::optional<std::size_t> likely, const PeerRead& read);

  Network& network_;
  const std::shared_ptr<const origin::Origin> origin_;
  const bool writable_;
  SearchResults searches_;
  mutable Mutex mutex_;
  std::shared_ptr<const Group> group_ ABSL_GUARDED_BY(mutex_);  // Null if there are no peers.
};

}  // namespace warmset::peer
