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

// The state that node sessions and the leader share. Sessions store their nodes' reports here and
// read the plan; the leader reads the reports and publishes the plan. Thread-safe.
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
  using Orders = std::map<std::string, Order>;  // By volume id.
  // By volume id: why the node could not be sent an order, or current credentials.
  using Refusals = std::map<std::string, absl::Status>;

  using Evictions = std::map<std::string, std::string>;  // The value of `evict-now`, by volume id.

  // See node::Member.
  struct Member {
    std::string node;
    std::string address;
    bool has_volume_open = false;
    bool fetches = false;
    bool listed = false;
    node::Member::Holds holds = node::Member::NOTHING;
    std::string slots;
    std::uint64_t newest_stamp = 0;

    bool operator==(const Member&) const = default;
  };
  using PeerGroup = std::vector<Member>;
  using PeerGroups = std::map<std::string, PeerGroup>;  // By volume id.

  // Limits the members that have the volume open, because each of them is sent the whole peer group
  // whenever the group changes.
  static constexpr std::size_t kMaxActiveMembers = 64;

  struct NodeState {
    std::shared_ptr<const node::NodeReport> report;  // The last report that was current.
    // Set while the node has no stream, or its plugin has lost contact with its sidecar.
    std::optional<absl::Time> disconnected_since;
    Refusals refusals;
    std::set<std::string> wanted;  // The volumes that the node was granted for its pods.
  };

  explicit NodeStateTable(Clock& clock) : clock_(clock) {}

  // Call these at the start and end of each stream. A node's new stream may open before its old one
  // is seen to close.
  void StreamOpened(const std::string& node_name);
  void StreamClosed(const std::string& node_name);

  // `report` is null if the node plugin has lost contact with its sidecar.
  void SetReport(const std::string& node_name, std::shared_ptr<const node::NodeReport> report);
  // See NodeState::report. Null if the node has never reported to this process.
  std::shared_ptr<const node::NodeReport> LastReport(const std::string& node_name) const;
  void SetRefusals(const std::string& node_name, Refusals refusals);
  // Also adds the node to the volumes' peer groups at once, without waiting for a plan. Of several
  // nodes that start together, all but the first then find an earlier member.
  void SetWanted(const std::string& node_name, std::set<std::string> volume_ids);

  PeerGroup PeerGroupOf(const std::string& volume_id) const;
  PeerGroups ReadPeerGroups() const;

  // Returns nullopt until a plan has taken the node's report into account.
  std::optional<Orders> OrdersFor(const std::string& node_name) const;

  // Returns the volume's `evict-now` value. Evictions are published with the plan, so that a node
  // does not evict while a cancelled prewarm still protects the data. Call this before OrdersFor.
  std::string EvictionOf(const std::string& volume_id) const;

  // Increases whenever a NodeState changes.
  std::uint64_t generation() const;
  // Returns the state of each node that has reported.
  std::map<std::string, NodeState> Read() const;

  // Replaces the plan, and returns the nodes that the change affects.
  std::set<std::string> Publish(std::map<std::string, Orders> plan, Evictions evictions,
                                PeerGroups peer_groups);

 private:
  struct Entry {
    int streams = 0;
    NodeState state;
    std::optional<Orders> orders;
  };

  void MarkDisconnected(NodeState& state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Clock& clock_;
  mutable Mutex mutex_;
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  Evictions evictions_ ABSL_GUARDED_BY(mutex_);
  PeerGroups peer_groups_ ABSL_GUARDED_BY(mutex_);
  // The volumes whose peer groups have gained a member since the last Publish.
  std::set<std::string> grown_groups_ ABSL_GUARDED_BY(mutex_);
  std::uint64_t generation_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace warmset::csi
