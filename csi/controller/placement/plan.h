#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "csi/controller/placement/cluster_snapshot.h"
#include "csi/controller/placement/shard_assignment.h"

namespace warmset::csi {

// Which nodes keep a copy of which claim's data.
struct Plan {
  using Nodes = std::set<std::string>;

  // A copy stays where `last` had it, or where a node reports it, unless the node is lost or the
  // copy does not fit there. A new copy goes to a node that runs the claim's pods, then to the node
  // that caches the most of it, then to the node with the most room. Each gated pod is assigned a
  // node that it could run on. If too few nodes can hold a whole copy, copies are sharded across
  // nodes.
  static Plan Make(const ClusterSnapshot& snapshot, const Plan& last);

  // The nodes that keep a whole copy or a shard.
  const Nodes& CopiesOf(const ClaimState& claim) const;
  // Null if the claim's copies are not sharded.
  const ShardAssignment* ShardingOf(const ClaimState& claim) const;
  // The node's shard, encoded as in node::WarmOrder. Empty if the node has none.
  std::string SlotsOf(const ClaimState& claim, const std::string& node_name) const;
  // The host's progress with the copy or shard that this plan assigns to it.
  node::WarmReport ProgressOn(const ClaimState& claim, const Host& host) const;

  // The prewarm orders by node name. Every host has an entry.
  std::map<std::string, NodeStateTable::Orders> Orders(const ClusterSnapshot& snapshot) const;

  std::map<std::string, Nodes> copies;               // By the claim's uid.
  std::map<std::string, ShardAssignment> shardings;  // By the claim's uid.
  // By the uid of a pod that is or was gated: the node that is expected to run the pod. Empty if no
  // node is suitable, and absent until the pod's claims are bound.
  std::map<std::string, std::string> pod_nodes;
  std::map<std::string, std::uint64_t> room;  // By node. See kube::kRoomKey.
};

}  // namespace warmset::csi
