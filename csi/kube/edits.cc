#include "csi/kube/edits.h"

#include <nlohmann/json.hpp>

#include "csi/kube/well_known.h"

namespace warmset::kube {
namespace {

Json MergePatchOf(const Edits& edits) {
  Json patch = Json::object();
  for (const auto& [key, value] : edits) patch[key] = value ? Json(*value) : Json();
  return patch;
}

}  // namespace

bool IsReachable(Api& api) { return !absl::IsUnavailable(api.Get("/version").status()); }

absl::Status AnnotateClaim(Api& api, const Claim& claim, const Edits& annotations) {
  const Json metadata = {{"resourceVersion", claim.version},
                         {"annotations", MergePatchOf(annotations)}};
  const std::string path =
      PathOf("/api/v1", claim.ref.name_space, "persistentvolumeclaims", claim.ref.name);
  return api.Patch(path, {{"metadata", metadata}}).status();
}

absl::Status PatchNodeMetadata(Api& api, const std::string& name, const Edits& labels,
                               const Edits& annotations) {
  const Json metadata = {{"labels", MergePatchOf(labels)},
                         {"annotations", MergePatchOf(annotations)}};
  return api.Patch(fmt::format("{}/{}", Node::kCollection, name), {{"metadata", metadata}})
      .status();
}

absl::Status RemoveWaitGate(Api& api, const ObjectRef& pod,
                            const std::vector<std::string>& host_names) {
  const std::string path = PathOf("/api/v1", pod.name_space, "pods", pod.name);
  ASSIGN_OR_RETURN(const Json object, api.Get(path));
  const Json& gates = At(object, "/spec/schedulingGates");
  Json others = Json::array();
  for (const Json& gate : gates) {
    if (TextAt(gate, "/name") != kWaitGate) others.push_back(gate);
  }
  if (ObjectRef::Of(object) != pod || others.size() == gates.size()) {
    return Error(Code::kNotFound, "pod {} was replaced, or no longer has the gate {}", pod.Key(),
                 kWaitGate);
  }
  Json patch = {{"metadata", {{"resourceVersion", TextAt(object, "/metadata/resourceVersion")}}},
                {"spec", {{"schedulingGates", others}}}};
  if (!host_names.empty()) {
    // Match on host names, not on the warmth label. A restarted kubelet checks the affinity again,
    // and would kill the pod if the label had changed.
    const std::string pointer =
        "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/"
        "nodeSelectorTerms";
    Json terms = At(object, pointer);
    if (terms.empty()) terms = Json::array({Json::object()});
    for (Json& term : terms) {
      term["matchExpressions"].push_back(
          {{"key", kHostNameLabel}, {"operator", "In"}, {"values", host_names}});
    }
    patch[Json::json_pointer(pointer)] = terms;
  }
  return api.Patch(path, patch).status();
}

}  // namespace warmset::kube
