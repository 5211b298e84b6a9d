#include "csi/controller/placement/peer_groups.h"

#include <algorithm>

namespace warmset::csi {
namespace {

constexpr std::size_t kMaxBystanders = 8;

NodeStateTable::Member Describe(const Host& host, const ClaimState& subject) {
  NodeStateTable::Member member{.node = host.node.name, .address = host.address()};
  const auto report = subject.reports.find(member.node);
  member.listed = report != subject.reports.end() && report->second->listed();
  if (const auto share = host.shares.find(subject.dataset->id); share != host.shares.end()) {
    member.holds = share->second.warmth == 100 ? node::Member::ALL : node::Member::SOME;
  }
  return member;
}

// Those that have the volume open, the oldest first.
std::vector<std::string> Attending(const ClaimState& subject, const Plan& plan,
                                   const NodeStateTable::PeerGroup& last) {
  Plan::Nodes rest = plan.CopiesOf(subject);
  rest.insert(subject.wanted_on.begin(), subject.wanted_on.end());
  std::vector<std::string> names;
  for (const NodeStateTable::Member& member : last) {
    if (member.attends && rest.erase(member.node) > 0) names.push_back(member.node);
  }
  names.insert(names.end(), rest.begin(), rest.end());
  return names;
}

void MarkNewest(const ClaimState& subject, NodeStateTable::PeerGroup& circle) {
  const std::uint64_t stamp = subject.reports.at(subject.latest_lister->node.name)->listing_stamp();
  for (NodeStateTable::Member& member : circle) {
    if (member.listed && subject.reports.at(member.node)->listing_stamp() == stamp) {
      member.newest_stamp = stamp;
    }
  }
}

NodeStateTable::PeerGroup CircleOf(const ClaimState& subject, const ClusterSnapshot& survey,
                                   const Plan& plan, const NodeStateTable::PeerGroup& last) {
  NodeStateTable::PeerGroup circle;
  const ShardAssignment* division = plan.DivisionOf(subject);
  std::size_t places =
      NodeStateTable::kMaxAttending - (division == nullptr ? 0 : division->shares.size());
  for (const std::string& name : Attending(subject, plan, last)) {
    const Host& host = survey.hosts.at(name);
    std::string slots = plan.SlotsOf(subject, name);
    if (host.address().empty() || (slots.empty() && places == 0)) continue;
    if (slots.empty()) --places;
    NodeStateTable::Member& member = circle.emplace_back(Describe(host, subject));
    member.attends = true;
    member.fetches =
        host.room.In(subject.options().tier) > 0 &&
        (subject.wanted_on.contains(name) || subject.Selection() != Selection::kMetadata);
    member.slots = std::move(slots);
  }
  if (circle.empty() && subject.wanted_on.empty() && plan.CopiesOf(subject).empty()) return {};

  const std::size_t most = circle.size() + kMaxBystanders;
  const auto add = [&](const Host& host) {
    if (host.address().empty() ||
        std::ranges::count(circle, host.node.name, &NodeStateTable::Member::node) > 0)
      return;
    circle.push_back(Describe(host, subject));
  };
  const auto lags = [&](const auto& named) { return subject.LagsOn(survey.hosts.at(named.first)); };
  if (std::ranges::any_of(subject.reports, lags)) {
    add(*subject.latest_lister);
    MarkNewest(subject, circle);
  }
  for (const Host* holder : subject.spread->holders) {
    if (circle.size() == most) break;
    add(*holder);
  }
  return circle;
}

}  // namespace

NodeStateTable::PeerGroups Convene(const ClusterSnapshot& survey, const Plan& plan,
                                   const NodeStateTable::PeerGroups& last) {
  NodeStateTable::PeerGroups circles;
  for (const auto& [key, subject] : survey.subjects) {
    if (subject.volume_id.empty()) continue;
    const auto before = last.find(subject.volume_id);
    NodeStateTable::PeerGroup circle = CircleOf(
        subject, survey, plan, before == last.end() ? NodeStateTable::PeerGroup() : before->second);
    if (!circle.empty()) circles[subject.volume_id] = std::move(circle);
  }
  return circles;
}

}  // namespace warmset::csi
