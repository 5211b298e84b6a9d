#include "cache/peer/peer_client.h"

#include "cache/peer/listing_transfer.h"
#include "proto/node.pb.h"

namespace warmset::peer {
namespace {

// Each costs a round trip.
constexpr std::size_t kMaxAsked = 4;

}  // namespace

Link* PeerClient::Roster::HomeOf(const store::BlockKey& key) const {
  const std::optional<std::size_t> home =
      route.HomeOf(key, [&](std::size_t i) { return links[i]->IsUsable(/*to_fetch=*/true); });
  return home ? links[*home].get() : nullptr;
}

std::vector<Link*> PeerClient::Roster::Reach(const Route::Members& members) const {
  std::vector<Link*> usable;
  for (const std::size_t i : members) {
    if (usable.size() == kMaxAsked) break;
    if (links[i]->IsUsable(/*to_fetch=*/false)) usable.push_back(links[i].get());
  }
  return usable;
}

Route::Members PeerClient::Roster::LendersOf(Which which) const {
  if (which == Which::kSaved) return route.Listed();
  return which == Which::kNewest ? route.Newest() : route.Seniors();
}

void PeerClient::SetPeerGroup(const node::PeerGroup& circle) {
  const std::shared_ptr<const Network::Self> self = network_.self();
  std::shared_ptr<const Roster> next;
  if (self && !circle.members().empty()) {
    Roster roster{.route = Route(circle, self->node), .pass = circle.pass()};
    for (const node::Member& member : circle.members()) {
      roster.links.push_back(network_.LinkTo(member.node(), member.address()));
    }
    next = std::make_shared<const Roster>(std::move(roster));
  }
  const MutexLock lock(mutex_);
  roster_.swap(next);
}

std::shared_ptr<const PeerClient::Roster> PeerClient::roster() const {
  const MutexLock lock(mutex_);
  return roster_;
}

bool PeerClient::IsSeniorTo(const std::string& node) const {
  const std::shared_ptr<const Roster> now = roster();
  return now && now->route.IsSeniorTo(node);
}

std::uint64_t PeerClient::NewestStamp() const {
  const std::shared_ptr<const Roster> now = roster();
  return now ? now->route.NewestStamp() : 0;
}

bool PeerClient::HasRemoteOwner(const store::BlockKey& key) {
  const std::shared_ptr<const Roster> now = roster();
  return now && now->HomeOf(key) != nullptr;
}

std::uint32_t PeerClient::ReadFromOwnerNode(const PeerRead& errand) {
  const std::shared_ptr<const Roster> now = roster();
  Link* home = now ? now->HomeOf(errand.source.Key(errand.range.first)) : nullptr;
  if (home == nullptr) return 0;
  return home->Ask(errand, origin_->Locate(errand.source.object.key), now->pass, /*to_fetch=*/true);
}

std::uint32_t PeerClient::ReadFromHolders(const PeerRead& errand) {
  const std::shared_ptr<const Roster> now = roster();
  if (!now) return 0;
  for (Link* holder : now->Reach(now->route.HoldersOf(errand.source.Key(errand.range.first)))) {
    const std::uint32_t got = holder->Ask(errand, origin_->Locate(errand.source.object.key),
                                          now->pass, /*to_fetch=*/false);
    if (got > 0) return got;
  }
  return 0;
}

absl::StatusOr<index::ListingSource::ListingResult> PeerClient::Borrow(
    const ListingRequest& wish, const origin::PageSink& sink) {
  absl::StatusOr<ListingResult> loan =
      Error(Code::kNotFound, Reason::kNoPeer, "there is no node to ask");
  const std::shared_ptr<const Roster> now = roster();
  if (!now) return loan;
  bool begun = false;
  const auto take = [&](std::vector<origin::Entry> page) {
    begun = true;
    return sink(std::move(page));
  };
  for (const Link* lender : now->Reach(now->LendersOf(wish.which))) {
    loan = RequestListing(*lender, now->pass, wish, take);
    // A senior that refuses has tried the origin, and so would the next.
    const bool final = ReasonOf(loan.status()) == Reason::kPeerRefused &&
                       (wish.which == Which::kFirst || wish.which == Which::kFresh);
    if (loan.ok() || begun || final) break;
  }
  return loan;
}

bool PeerClient::Vouch(const std::string& identity, const std::stop_token& stop) {
  const std::shared_ptr<const Roster> now = roster();
  return now && std::ranges::any_of(now->Reach(now->route.Listed()), [&](const Link* lender) {
           return AskToVouch(*lender, now->pass, identity, stop).ok();
         });
}

}  // namespace warmset::peer
