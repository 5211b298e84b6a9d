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

  // Copies stay where `last` had them, or where the nodes say that they are, unless the node is
  // lost or they do not fit there. New ones go to nodes that run the claim's pods, then to the
  // warmest, and then to those with the most room. Each pod that waits gets a node that it could
  // run on. Copies that too few nodes could hold whole are divided among several.
  static Plan Make(const ClusterSnapshot& survey, const Plan& last);

  // The nodes that keep a copy, or a part of one.
  const Nodes& CopiesOf(const ClaimState& subject) const;
  // Null if its copies are whole.
  const ShardAssignment* DivisionOf(const ClaimState& subject) const;
  // As in the node's WarmOrder.
  std::string SlotsOf(const ClaimState& subject, const std::string& node_name) const;
  // How far the host has got with its part in this plan.
  node::WarmReport ProgressOn(const ClaimState& subject, const Host& host) const;

  // For every host.
  std::map<std::string, NodeStateTable::Orders> Orders(const ClusterSnapshot& survey) const;

  std::map<std::string, Nodes> copies;               // By the claim's uid.
  std::map<std::string, ShardAssignment> divisions;  // Likewise.
  // By the uid of a pod that waits or did so: the node that is counted on to run it. Empty if no
  // node will do, and absent until its claims are bound.
  std::map<std::string, std::string> seats;
  std::map<std::string, std::uint64_t> room;  // By node. See kube::kRoomKey.
};

}  // namespace warmset::csi
