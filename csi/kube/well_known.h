#pragma once

// The labels, annotations and gates that warmset puts on other objects. Users' manifests name them.

#include <string>
#include <string_view>

namespace warmset::kube {

// On a Node, followed by a Dataset::id: the percent of its bytes that the node holds. It is 1, or
// a multiple of kWarmthStep, and absent where the node holds none to speak of.
inline constexpr std::string_view kWarmthPrefix = "warm.warmset.io/";
inline constexpr int kWarmthStep = 10;

inline std::string WarmthLabel(std::string_view dataset_id) {
  return std::string(kWarmthPrefix).append(dataset_id);
}

// A label on a Node, which kubelet sets from NodeGetInfo.
inline constexpr char kTopologyKey[] = "topology.warmset.io/node";

// On a Node, after kStatusPrefix: the bytes of its cache that are not promised to data in use or
// kept warm. The leader writes it, so that any replica can answer GetCapacity.
inline constexpr char kRoomKey[] = "room";
// Likewise, for people: the size of its cache, and why any of its disks are set aside.
inline constexpr char kCapacityKey[] = "capacity";
inline constexpr char kFaultKey[] = "fault";

// Kubernetes' own: a label on every Node, and the annotation that has a claim provisioned.
inline constexpr char kHostNameLabel[] = "kubernetes.io/hostname";
inline constexpr char kSelectedNodeAnnotation[] = "volume.kubernetes.io/selected-node";

// On a Pod that waits for its data.
inline constexpr char kWaitGate[] = "warmset.io/wait";

// On an Event of ours: the Reason of the error that it reports, and the node that it is about.
inline constexpr char kEventReasonKey[] = "status.warmset.io/reason";
inline constexpr char kEventNodeKey[] = "status.warmset.io/node";

// On a claim, followed by "state", "message" or "detail".
inline constexpr std::string_view kStatusPrefix = "status.warmset.io/";

}  // namespace warmset::kube
