#pragma once

// Volumes that a pod names in its own spec. The controller reads each from the pod, and never from
// what a node says. It then treats it as a read-only claim that is bound, so that the same origins,
// namespaces and quotas apply.

#include <string>
#include <string_view>

#include "base/status.h"
#include "csi/kube/objects.h"

namespace warmset::csi {

// The claim's `volume_name` is a hash of the namespace and the options. So pods that name the same
// volume share a mount and an index on each node, and a peer group across nodes.
absl::StatusOr<kube::Claim> InlineClaimOf(const kube::Pod& pod, const kube::InlineVolume& volume);

// The id by which kubelet knows the volume. Each pod has its own.
std::string KubeletIdOf(const kube::Pod& pod, const kube::InlineVolume& volume);
bool IsKubeletInlineId(std::string_view id);

}  // namespace warmset::csi
