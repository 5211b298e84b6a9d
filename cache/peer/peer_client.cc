#include "cache/peer/peer_client.h"

#include <algorithm>

#include "cache/peer/listing_transfer.h"
#include "proto/node.pb.h"

namespace warmset::peer {
namespace {

// The most peers that one request tries. Each costs a round trip.
constexpr std::size_t kMaxPeersTried = 4;

}  // namespace

Link* PeerClient::Group::OwnerOf(const store::BlockKey& key) const {
  const std::optional<std::size_t> owner =
      routes.OwnerOf(key, [&](std::size_t i) { return links[i]->IsUsable(/*as_owner=*/true); });
  return owner ? links[*owner].get() : nullptr;
}

std::vector<Link*> PeerClient::Group::UsableLinks(const RoutingTable::Members& members) const {
  std::vector<Link*> usable;
  for (const std::size_t i : members) {
    if (usable.size() == kMaxPeersTried) break;
    if (links[i]->IsUsable(/*as_owner=*/false)) usable.push_back(links[i].get());
  }
  return usable;
}

RoutingTable::Members PeerClient::Group::ListingCandidates(Which which) const {
  if (which == Which::kSaved) return routes.WithListing();
  return which == Which::kNewest ? routes.WithNewestListing() : routes.OlderMembers();
}

void PeerClient::SetPeerGroup(const node::PeerGroup& peer_group) {
  const std::shared_ptr<const Network::Self> self = network_.self();
  std::shared_ptr<const Group> next;
  if (self && !peer_group.members().empty()) {
    Group built{.routes = RoutingTable(peer_group, self->node), .token = peer_group.pass()};
    for (const node::Member& member : peer_group.members()) {
      built.links.push_back(network_.LinkTo(member.node(), member.address()));
    }
    next = std::make_shared<const Group>(std::move(built));
  }
  const MutexLock lock(mutex_);
  group_.swap(next);
}

std::shared_ptr<const PeerClient::Group> PeerClient::CurrentGroup() const {
  const MutexLock lock(mutex_);
  return group_;
}

bool PeerClient::IsOlderThan(const std::string& node) const {
  const std::shared_ptr<const Group> group = CurrentGroup();
  return group && group->routes.IsOlderThan(node);
}

std::uint64_t PeerClient::NewestStamp() const {
  const std::shared_ptr<const Group> group = CurrentGroup();
  return group ? group->routes.NewestStamp() : 0;
}

bool PeerClient::HasRemoteOwner(const store::BlockKey& key) {
  const std::shared_ptr<const Group> group = CurrentGroup();
  return group && group->OwnerOf(key) != nullptr;
}

bool PeerClient::HasCachingPeers(const store::BlockKey& key) {
  const std::shared_ptr<const Group> group = CurrentGroup();
  return group && !group->UsableLinks(group->routes.CachingPeersOf(key)).empty();
}

std::uint32_t PeerClient::ReadFromOwnerNode(const PeerRead& read) {
  const std::shared_ptr<const Group> group = CurrentGroup();
  Link* owner = group ? group->OwnerOf(read.source.Key(read.range.first)) : nullptr;
  if (owner == nullptr) return 0;
  return owner->ReadBlocks(read, origin_->Locate(read.source.object.key), group->token,
                           /*as_owner=*/true);
}

std::uint32_t PeerClient::ReadCached(const Group& group, Link& link, const PeerRead& read) const {
  return link.ReadBlocks(read, origin_->Locate(read.source.object.key), group.token,
                         /*as_owner=*/false);
}

std::uint32_t PeerClient::ReadFromCachingPeers(const PeerRead& read) {
  const std::shared_ptr<const Group> group = CurrentGroup();
  if (!group) return 0;
  const RoutingTable::Members members =
      group->routes.CachingPeersOf(read.source.Key(read.range.first));
  if (writable_ && read.source.AllBlocks().end > fetch::kStripeBlocks) {
    const std::optional<std::size_t> found = searches_.Find(read.source.id);
    if (found != SearchResults::kNobody) return SearchAll(*group, members, found, read);
  }
  for (Link* link : group->UsableLinks(members)) {
    if (const std::uint32_t got = ReadCached(*group, *link, read); got > 0) return got;
  }
  return 0;
}

// Any member may have written the file, and then has all of it. For a large file that is worth a
// round trip to each.
std::uint32_t PeerClient::SearchAll(const Group& group, RoutingTable::Members members,
                                    std::optional<std::size_t> likely, const PeerRead& read) {
  if (const auto at = std::ranges::find(members, likely); at != members.end())
    std::rotate(members.begin(), at, at + 1);
  for (const std::size_t i : members) {
    if (!group.links[i]->IsUsable(/*as_owner=*/false)) continue;
    const std::uint32_t got = ReadCached(group, *group.links[i], read);
    if (got == 0) continue;
    searches_.Add(read.source.id, i);
    return got;
  }
  if (!read.stop.stop_requested()) searches_.Add(read.source.id, SearchResults::kNobody);
  return 0;
}

absl::StatusOr<index::ListingSource::ListingResult> PeerClient::FetchListing(
    const ListingRequest& request, const origin::PageSink& sink) {
  absl::StatusOr<ListingResult> result =
      Error(Code::kNotFound, Reason::kNoPeer, "no peer is available");
  const std::shared_ptr<const Group> group = CurrentGroup();
  if (!group) return result;
  bool begun = false;
  const auto forward = [&](std::vector<origin::Entry> page) {
    begun = true;
    return sink(std::move(page));
  };
  for (const Link* link : group->UsableLinks(group->ListingCandidates(request.which))) {
    result = RequestListing(*link, group->token, request, forward);
    // An older member that refuses has already tried the origin, and the next member would only
    // repeat that attempt.
    const bool refused = ReasonOf(result.status()) == Reason::kPeerRefused &&
                         (request.which == Which::kFirst || request.which == Which::kFresh);
    if (result.ok() || begun || refused) break;
  }
  return result;
}

bool PeerClient::HasVerified(const std::string& identity, const std::stop_token& stop) {
  const std::shared_ptr<const Group> group = CurrentGroup();
  return group && std::ranges::any_of(
                      group->UsableLinks(group->routes.WithListing()), [&](const Link* link) {
                        return RequestCredentialCheck(*link, group->token, identity, stop).ok();
                      });
}

}  // namespace warmset::peer
