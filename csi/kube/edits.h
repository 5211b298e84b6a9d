#pragma once

// The changes that the controller makes to claims, nodes and pods.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "csi/kube/affinity.h"
#include "csi/kube/objects.h"

namespace warmset::kube {

// Labels or annotations to set, by their full key. An entry with no value removes its key.
using Edits = std::map<std::string, std::optional<std::string>>;

// For a loop that writes to many objects. Returns an error only if the API server is unreachable.
// Any other error concerns one object, is logged, and must not block the rest. That includes the
// 500 that a broken third-party webhook causes.
absl::Status IgnoreObjectError(Api& api, const absl::Status& status, std::string_view what);

// Aborted: the claim has changed since it was read.
absl::Status AnnotateClaim(Api& api, const Claim& claim, const Edits& annotations);

absl::Status PatchNodeMetadata(Api& api, const std::string& name, const Edits& labels,
                               const Edits& annotations);

// Removes those of kStartupTaints that the node has.
//   Aborted: the node changed between the read and the write.
absl::Status RemoveStartupTaints(Api& api, const std::string& name);

// Removes kWaitGate. The same write adds any preference for warm nodes that the pod lacks, and
// keeps it off `excluded_hosts`.
//   NotFound: the pod is gone or no longer has the gate.
//   Aborted: the pod changed between the read and the write.
absl::Status RemoveWaitGate(Api& api, const ObjectRef& pod, const WarmthWeights& weights,
                            const std::vector<std::string>& excluded_hosts);

}  // namespace warmset::kube
