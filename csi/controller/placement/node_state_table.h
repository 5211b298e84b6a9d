#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/status.h"
#include "proto/node.pb.h"

namespace warmset::csi {

// Where the stewards leave what their nodes report, and find what the leader has planned for them.
// Safe to call from many threads.
class NodeStateTable {
 public:
  // See node::WarmOrder.
  struct Order {
    std::string selection;
    std::uint64_t bytes_per_second = 0;
    std::string slots;
    bool listed = false;

    bool operator==(const Order&) const = default;
  };
  using Orders = std::map<std::string, Order>;           // By volume id.
  using Refusals = std::map<std::string, absl::Status>;  // Why an order was not passed on.

  using Evictions = std::map<std::string, std::string>;  // The value of `evict-now`, by volume id.

  // See node::Member.
  struct Member {
    std::string node;
    std::string address;
    bool attends = false;
    bool fetches = false;
    bool listed = false;
    node::Member::Holds holds = node::Member::NOTHING;
    std::string slots;
    std::uint64_t newest_stamp = 0;

    bool operator==(const Member&) const = default;
  };
  using PeerGroup = std::vector<Member>;
  using PeerGroups = std::map<std::string, PeerGroup>;  // By volume id.

  // Every node that has a volume open is sent its whole circle, whenever that changes.
  static constexpr std::size_t kMaxAttending = 64;

  struct News {
    std::shared_ptr<const node::NodeReport> report;  // The last one that was current.
    std::optional<absl::Time> silent_since;
    Refusals refusals;
    std::set<std::string> wanted;  // The volumes that it was granted for its pods.
  };

  explicit NodeStateTable(Clock& clock) : clock_(clock) {}

  // Around each stream. A node's new one may begin before its old one is seen to end.
  void Join(const std::string& node_name);
  void Leave(const std::string& node_name);

  // Null if the node has lost touch with its sidecar.
  void Post(const std::string& node_name, std::shared_ptr<const node::NodeReport> report);
  void PostRefusals(const std::string& node_name, Refusals refusals);
  // It joins their circles at once, so of nodes that start together all but one find a senior.
  void PostWanted(const std::string& node_name, std::set<std::string> volume_ids);

  PeerGroup CircleOf(const std::string& volume_id) const;
  PeerGroups ReadCircles() const;

  // Nothing until a plan has taken the node's report into account.
  std::optional<Orders> OrdersFor(const std::string& node_name) const;

  // It goes with the plan, so that a node does not spare what a prewarm that has ended was keeping.
  // Ask for it before the orders.
  std::string EvictionOf(const std::string& volume_id) const;

  // Rises whenever the news changes.
  std::uint64_t generation() const;
  // Of the nodes that have reported.
  std::map<std::string, News> Read() const;

  // Replaces the plan, and returns the nodes for which it is different.
  std::set<std::string> Publish(std::map<std::string, Orders> plan, Evictions evictions,
                                PeerGroups circles);

 private:
  struct Slot {
    int streams = 0;
    News news;
    std::optional<Orders> orders;
  };

  void NoteSilence(News& news) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Clock& clock_;
  mutable Mutex mutex_;
  std::map<std::string, Slot> slots_ ABSL_GUARDED_BY(mutex_);
  Evictions evictions_ ABSL_GUARDED_BY(mutex_);
  PeerGroups circles_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> joined_ ABSL_GUARDED_BY(mutex_);  // Those that have grown since the plan.
  std::uint64_t generation_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace warmset::csi
