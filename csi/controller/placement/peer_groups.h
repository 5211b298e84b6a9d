#pragma once

#include "csi/controller/placement/plan.h"

namespace warmset::csi {

// For each volume that is open anywhere, the nodes that are to help each other with it: those that
// keep a part of a copy, those that have had it open longest, and a few more that hold its bytes.
// Members keep the order that they have in `last`.
NodeStateTable::PeerGroups Convene(const ClusterSnapshot& survey, const Plan& plan,
                                   const NodeStateTable::PeerGroups& last);

}  // namespace warmset::csi
