#include "csi/controller/placement/node_state_table.h"

#include <algorithm>
#include <utility>

namespace warmset::csi {

void NodeStateTable::StreamOpened(const std::string& node_name) {
  const MutexLock lock(mutex_);
  ++entries_[node_name].streams;
}

void NodeStateTable::StreamClosed(const std::string& node_name) {
  const MutexLock lock(mutex_);
  Entry& entry = entries_[node_name];
  if (--entry.streams == 0) MarkDisconnected(entry.state);
}

void NodeStateTable::MarkDisconnected(NodeState& state) {
  if (state.disconnected_since) return;
  state.disconnected_since = clock_.Now();
  ++generation_;
}

void NodeStateTable::SetReport(const std::string& node_name,
                               std::shared_ptr<const node::NodeReport> report) {
  const MutexLock lock(mutex_);
  NodeState& state = entries_[node_name].state;
  if (!report) return MarkDisconnected(state);
  state.report = std::move(report);
  state.disconnected_since.reset();
  ++generation_;
}

std::shared_ptr<const node::NodeReport> NodeStateTable::LastReport(
    const std::string& node_name) const {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(node_name);
  return found == entries_.end() ? nullptr : found->second.state.report;
}

void NodeStateTable::SetRefusals(const std::string& node_name, Refusals refusals) {
  const MutexLock lock(mutex_);
  Refusals& stored = entries_[node_name].state.refusals;
  if (stored == refusals) return;
  stored = std::move(refusals);
  ++generation_;
}

void NodeStateTable::SetWanted(const std::string& node_name, std::set<std::string> volume_ids) {
  const MutexLock lock(mutex_);
  NodeState& state = entries_[node_name].state;
  if (state.wanted == volume_ids) return;
  state.wanted = std::move(volume_ids);
  ++generation_;
  if (!state.report || state.report->peer_address().empty()) return;
  for (const std::string& id : state.wanted) {
    PeerGroup& group = peer_groups_[id];
    const auto known = std::ranges::find(group, node_name, &Member::node);
    if (group.size() >= kMaxActiveMembers || (known != group.end() && known->has_volume_open))
      continue;
    if (known != group.end()) group.erase(known);
    group.push_back(
        {node_name, state.report->peer_address(), /*has_volume_open=*/true, /*fetches=*/true});
    grown_groups_.insert(id);
  }
}

NodeStateTable::PeerGroup NodeStateTable::PeerGroupOf(const std::string& volume_id) const {
  const MutexLock lock(mutex_);
  const auto found = peer_groups_.find(volume_id);
  return found == peer_groups_.end() ? PeerGroup() : found->second;
}

NodeStateTable::PeerGroups NodeStateTable::ReadPeerGroups() const {
  const MutexLock lock(mutex_);
  return peer_groups_;
}

std::optional<NodeStateTable::Orders> NodeStateTable::OrdersFor(
    const std::string& node_name) const {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(node_name);
  return found == entries_.end() ? std::nullopt : found->second.orders;
}

std::string NodeStateTable::EvictionOf(const std::string& volume_id) const {
  const MutexLock lock(mutex_);
  const auto found = evictions_.find(volume_id);
  return found == evictions_.end() ? "" : found->second;
}

std::uint64_t NodeStateTable::generation() const {
  const MutexLock lock(mutex_);
  return generation_;
}

std::map<std::string, NodeStateTable::NodeState> NodeStateTable::Read() const {
  std::map<std::string, NodeState> all;
  const MutexLock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    if (entry.state.report) all.emplace_hint(all.end(), name, entry.state);
  }
  return all;
}

std::set<std::string> NodeStateTable::Publish(std::map<std::string, Orders> plan,
                                              Evictions evictions, PeerGroups peer_groups) {
  std::set<std::string> changed;
  const MutexLock lock(mutex_);
  const bool evictions_changed = evictions != evictions_;
  evictions_ = std::move(evictions);
  const auto group_changed = [&](const std::string& id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return grown_groups_.contains(id) || peer_groups_[id] != peer_groups[id];
  };
  for (auto& [name, entry] : entries_) {
    std::optional<Orders> orders;
    if (const auto found = plan.find(name); found != plan.end()) orders = std::move(found->second);
    if (evictions_changed || orders != entry.orders ||
        std::ranges::any_of(entry.state.wanted, group_changed) ||
        (orders && std::ranges::any_of(*orders, group_changed, &Orders::value_type::first))) {
      changed.insert(name);
    }
    entry.orders = std::move(orders);
  }
  peer_groups_ = std::move(peer_groups);
  grown_groups_.clear();
  std::erase_if(entries_, [](const auto& named) {
    return named.second.streams == 0 && !named.second.orders;
  });
  return changed;
}

}  // namespace warmset::csi
