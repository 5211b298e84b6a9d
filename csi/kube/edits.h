#pragma once

// The changes that the controller makes to claims, nodes and pods.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "csi/kube/objects.h"

namespace warmset::kube {

// Labels or annotations to set, by their full key. An entry with no value removes its key.
using Edits = std::map<std::string, std::optional<std::string>>;

// Whether the API server is up.
bool IsReachable(Api& api);

// Aborted: the claim has changed since it was read.
absl::Status AnnotateClaim(Api& api, const Claim& claim, const Edits& annotations);

absl::Status PatchNodeMetadata(Api& api, const std::string& name, const Edits& labels,
                               const Edits& annotations);

// Removes kWaitGate. If `host_names` is not empty, the same write adds a required node affinity for
// those nodes.
//   NotFound: the pod is gone or no longer has the gate.
//   Aborted: the pod changed between the read and the write.
absl::Status RemoveWaitGate(Api& api, const ObjectRef& pod,
                            const std::vector<std::string>& host_names);

}  // namespace warmset::kube
