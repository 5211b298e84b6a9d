#include "csi/controller/placement/node_state_table.h"

#include <algorithm>
#include <utility>

namespace warmset::csi {

void NodeStateTable::Join(const std::string& node_name) {
  const MutexLock lock(mutex_);
  ++slots_[node_name].streams;
}

void NodeStateTable::Leave(const std::string& node_name) {
  const MutexLock lock(mutex_);
  Slot& slot = slots_[node_name];
  if (--slot.streams == 0) NoteSilence(slot.news);
}

void NodeStateTable::NoteSilence(News& news) {
  if (news.silent_since) return;
  news.silent_since = clock_.Now();
  ++generation_;
}

void NodeStateTable::Post(const std::string& node_name,
                          std::shared_ptr<const node::NodeReport> report) {
  const MutexLock lock(mutex_);
  News& news = slots_[node_name].news;
  if (!report) return NoteSilence(news);
  news.report = std::move(report);
  news.silent_since.reset();
  ++generation_;
}

void NodeStateTable::PostRefusals(const std::string& node_name, Refusals refusals) {
  const MutexLock lock(mutex_);
  Refusals& posted = slots_[node_name].news.refusals;
  if (posted == refusals) return;
  posted = std::move(refusals);
  ++generation_;
}

void NodeStateTable::PostWanted(const std::string& node_name, std::set<std::string> volume_ids) {
  const MutexLock lock(mutex_);
  News& news = slots_[node_name].news;
  if (news.wanted == volume_ids) return;
  news.wanted = std::move(volume_ids);
  ++generation_;
  if (!news.report || news.report->peer_address().empty()) return;
  for (const std::string& id : news.wanted) {
    PeerGroup& circle = circles_[id];
    const auto known = std::ranges::find(circle, node_name, &Member::node);
    if (circle.size() >= kMaxAttending || (known != circle.end() && known->attends)) continue;
    if (known != circle.end()) circle.erase(known);
    circle.push_back({node_name, news.report->peer_address(), /*attends=*/true, /*fetches=*/true});
    joined_.insert(id);
  }
}

NodeStateTable::PeerGroup NodeStateTable::CircleOf(const std::string& volume_id) const {
  const MutexLock lock(mutex_);
  const auto found = circles_.find(volume_id);
  return found == circles_.end() ? PeerGroup() : found->second;
}

NodeStateTable::PeerGroups NodeStateTable::ReadCircles() const {
  const MutexLock lock(mutex_);
  return circles_;
}

std::optional<NodeStateTable::Orders> NodeStateTable::OrdersFor(
    const std::string& node_name) const {
  const MutexLock lock(mutex_);
  const auto found = slots_.find(node_name);
  return found == slots_.end() ? std::nullopt : found->second.orders;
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

std::map<std::string, NodeStateTable::News> NodeStateTable::Read() const {
  std::map<std::string, News> all;
  const MutexLock lock(mutex_);
  for (const auto& [name, slot] : slots_) {
    if (slot.news.report) all.emplace_hint(all.end(), name, slot.news);
  }
  return all;
}

std::set<std::string> NodeStateTable::Publish(std::map<std::string, Orders> plan,
                                              Evictions evictions, PeerGroups circles) {
  std::set<std::string> changed;
  const MutexLock lock(mutex_);
  const bool evicts = evictions != evictions_;
  evictions_ = std::move(evictions);
  const auto moved = [&](const std::string& id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return joined_.contains(id) || circles_[id] != circles[id];
  };
  for (auto& [name, slot] : slots_) {
    std::optional<Orders> orders;
    if (const auto found = plan.find(name); found != plan.end()) orders = std::move(found->second);
    if (evicts || orders != slot.orders || std::ranges::any_of(slot.news.wanted, moved) ||
        (orders && std::ranges::any_of(*orders, moved, &Orders::value_type::first))) {
      changed.insert(name);
    }
    slot.orders = std::move(orders);
  }
  circles_ = std::move(circles);
  joined_.clear();
  std::erase_if(
      slots_, [](const auto& named) { return named.second.streams == 0 && !named.second.orders; });
  return changed;
}

}  // namespace warmset::csi
