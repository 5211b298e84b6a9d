#pragma once

#include <string>
#include <vector>

#include "csi/kube/events.h"
#include "proto/cluster.pb.h"

namespace warmset::csi {

// Returns the Events that a node's update causes on the claim of `volume_id`. `before` is the
// node's previous report.
std::vector<kube::Event> HealthEvents(const std::string& node_name, const std::string& volume_id,
                                      const node::NodeReport& before,
                                      const cluster::v1::NodeUpdate& update);

// Returns the Events for the stalled and set-aside files of a volume, which may be idle.
std::vector<kube::Event> WriteEvents(const std::string& node_name,
                                     const node::VolumeReport& volume);

}  // namespace warmset::csi
