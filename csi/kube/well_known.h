#pragma once

// The labels, annotations and gates that warmset puts on objects. Users' manifests refer to them.

#include <array>
#include <string>
#include <string_view>

namespace warmset::kube {

// A Node label, followed by a Dataset::id: the percentage of the dataset's bytes that the node has
// cached. The value is 1 or a multiple of kWarmthStep. The label is absent if the node has little
// or none of the dataset.
inline constexpr std::string_view kWarmthPrefix = "warm.warmset.io/";
inline constexpr int kWarmthStep = 10;

inline std::string WarmthLabel(std::string_view dataset_id) {
  return std::string(kWarmthPrefix).append(dataset_id);
}

// A label on a Node, which kubelet sets from NodeGetInfo.
inline constexpr char kTopologyKey[] = "topology.warmset.io/node";

// A Node annotation, after kStatusPrefix: the cache bytes that are not reserved for mounted or
// prewarmed data. The leader writes it, so that any replica can serve GetCapacity.
inline constexpr char kRoomKey[] = "room";
// Node annotations for people to read: the size of the cache, and why any disks are offline.
inline constexpr char kCapacityKey[] = "capacity";
inline constexpr char kFaultKey[] = "fault";
// A Node annotation, after kStatusPrefix: the ids, separated by commas, of the volumes that have
// unsent files there and whose uploads have stalled or whose claim is deleted. It stays on a node
// that stops reporting, and it blocks an uninstall.
inline constexpr char kUnsentKey[] = "unsent";
// A Node annotation, after kStatusPrefix: when the node stopped reporting. It is set after a few
// seconds, and removed when the node reports again.
inline constexpr char kDisconnectedKey[] = "disconnected";

// Taints that a node pool can give its new nodes, and that the leader removes once warmset works
// there. Cluster Autoscaler knows the second one as a start-up taint by its prefix.
inline constexpr std::array<std::string_view, 2> kStartupTaints = {
    "warmset.io/not-ready", "startup-taint.cluster-autoscaler.kubernetes.io/warmset"};

// Defined by Kubernetes: a label on every Node, and the annotation that triggers the provisioning
// of a claim.
inline constexpr char kHostNameLabel[] = "kubernetes.io/hostname";
inline constexpr char kSelectedNodeAnnotation[] = "volume.kubernetes.io/selected-node";

// The scheduling gate on a Pod that waits for its data.
inline constexpr char kWaitGate[] = "warmset.io/wait";

// Part of the API server's error for an object that one of warmset's webhooks has refused.
inline constexpr std::string_view kWebhookRefusal = R"(.warmset.io" denied the request)";

// Annotations on warmset's Events: the Reason of the reported error, and the node concerned.
inline constexpr char kEventReasonKey[] = "status.warmset.io/reason";
inline constexpr char kEventNodeKey[] = "status.warmset.io/node";

// The prefix of a claim's status annotations: "state", "message" and "detail".
inline constexpr std::string_view kStatusPrefix = "status.warmset.io/";

inline std::string StatusKey(std::string_view name) {
  return std::string(kStatusPrefix).append(name);
}

}  // namespace warmset::kube
