#pragma once

#include "csi/controller/placement/plan.h"

namespace warmset::csi {

// Chooses a peer group for each volume that is open on any node. The members are the nodes that
// keep a shard, the nodes that have had the volume open longest, and a few more that cache its
// data. Members keep the order that they have in `last`.
NodeStateTable::PeerGroups PlanPeerGroups(const ClusterSnapshot& snapshot, const Plan& plan,
                                          const NodeStateTable::PeerGroups& last);

}  // namespace warmset::csi
