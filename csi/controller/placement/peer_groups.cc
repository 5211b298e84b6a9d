#include "csi/controller/placement/peer_groups.h"

#include <algorithm>

namespace warmset::csi {
namespace {

// A passive member serves its cached data or its listing, but does not have the volume open.
constexpr std::size_t kMaxPassiveMembers = 8;

NodeStateTable::Member MakeMember(const Host& host, const ClaimState& claim) {
  NodeStateTable::Member member{.node = host.node.name, .address = host.address()};
  const auto report = claim.reports.find(member.node);
  member.listed = report != claim.reports.end() && report->second->listed();
  if (const auto data = host.cached.find(claim.dataset->id); data != host.cached.end()) {
    member.holds = data->second.warmth == 100 ? node::Member::ALL : node::Member::SOME;
  }
  return member;
}

// Returns the nodes that have the volume open, in the order in which they joined.
std::vector<std::string> ActiveMembers(const ClaimState& claim, const Plan& plan,
                                       const NodeStateTable::PeerGroup& last) {
  Plan::Nodes rest = plan.CopiesOf(claim);
  rest.insert(claim.wanted_on.begin(), claim.wanted_on.end());
  std::vector<std::string> names;
  for (const NodeStateTable::Member& member : last) {
    if (member.has_volume_open && rest.erase(member.node) > 0) names.push_back(member.node);
  }
  names.insert(names.end(), rest.begin(), rest.end());
  return names;
}

void MarkNewest(const ClaimState& claim, NodeStateTable::PeerGroup& group) {
  const std::uint64_t stamp = claim.reports.at(claim.latest_lister->node.name)->listing_stamp();
  for (NodeStateTable::Member& member : group) {
    if (member.listed && claim.reports.at(member.node)->listing_stamp() == stamp) {
      member.newest_stamp = stamp;
    }
  }
}

NodeStateTable::PeerGroup PeerGroupOf(const ClaimState& claim, const ClusterSnapshot& snapshot,
                                      const Plan& plan, const NodeStateTable::PeerGroup& last) {
  NodeStateTable::PeerGroup group;
  const ShardAssignment* sharding = plan.ShardingOf(claim);
  std::size_t vacancies =
      NodeStateTable::kMaxActiveMembers - (sharding == nullptr ? 0 : sharding->shards.size());
  for (const std::string& name : ActiveMembers(claim, plan, last)) {
    const Host& host = snapshot.hosts.at(name);
    std::string slots = plan.SlotsOf(claim, name);
    if (host.address().empty() || (slots.empty() && vacancies == 0)) continue;
    if (slots.empty()) --vacancies;
    NodeStateTable::Member& member = group.emplace_back(MakeMember(host, claim));
    member.has_volume_open = true;
    member.fetches = host.room.BytesIn(claim.options().tier) > 0 &&
                     (claim.wanted_on.contains(name) || claim.Selection() != Selection::kMetadata);
    member.slots = std::move(slots);
  }
  if (group.empty() && claim.wanted_on.empty() && plan.CopiesOf(claim).empty()) return {};

  const std::size_t max_members = group.size() + kMaxPassiveMembers;
  const auto add = [&](const Host& host) {
    if (host.address().empty() ||
        std::ranges::count(group, host.node.name, &NodeStateTable::Member::node) > 0)
      return;
    group.push_back(MakeMember(host, claim));
  };
  const auto lags = [&](const auto& entry) {
    return claim.HasStaleListing(snapshot.hosts.at(entry.first));
  };
  if (std::ranges::any_of(claim.reports, lags)) {
    add(*claim.latest_lister);
    MarkNewest(claim, group);
  }
  for (const Host* caching_host : claim.dataset_state->cached_on) {
    if (group.size() == max_members) break;
    add(*caching_host);
  }
  return group;
}

}  // namespace

NodeStateTable::PeerGroups PlanPeerGroups(const ClusterSnapshot& snapshot, const Plan& plan,
                                          const NodeStateTable::PeerGroups& last) {
  NodeStateTable::PeerGroups peer_groups;
  for (const auto& [key, claim] : snapshot.claims) {
    if (claim.volume_id.empty()) continue;
    const auto before = last.find(claim.volume_id);
    NodeStateTable::PeerGroup group = PeerGroupOf(
        claim, snapshot, plan, before == last.end() ? NodeStateTable::PeerGroup() : before->second);
    if (!group.empty()) peer_groups[claim.volume_id] = std::move(group);
  }
  return peer_groups;
}

}  // namespace warmset::csi
