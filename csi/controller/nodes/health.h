#pragma once

#include <string>
#include <vector>

#include "csi/kube/events.h"
#include "proto/cluster.pb.h"

namespace warmset::csi {

// The Events that the claim of a volume gets from a node's update, given its report before that.
std::vector<kube::Event> HealthEvents(const std::string& node_name, const std::string& volume_id,
                                      const node::NodeReport& before,
                                      const cluster::v1::NodeUpdate& update);

}  // namespace warmset::csi
