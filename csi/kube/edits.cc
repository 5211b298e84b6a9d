#include "csi/kube/edits.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "csi/kube/well_known.h"

namespace warmset::kube {
namespace {

Json MergePatchOf(const Edits& edits) {
  Json patch = Json::object();
  for (const auto& [key, value] : edits) patch[key] = value ? Json(*value) : Json();
  return patch;
}

}  // namespace

absl::Status IgnoreObjectError(Api& api, const absl::Status& status, std::string_view what) {
  if (absl::IsUnavailable(status) && absl::IsUnavailable(api.Get("/version").status()))
    return status;
  if (!status.ok() && !absl::IsAborted(status) && !absl::IsNotFound(status)) {
    LogWarning("cannot update {}: {}", what, Message(status));
  }
  return absl::OkStatus();
}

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

absl::Status RemoveStartupTaints(Api& api, const std::string& name) {
  const std::string path = fmt::format("{}/{}", Node::kCollection, name);
  ASSIGN_OR_RETURN(const Json object, api.Get(path));
  const Json& taints = At(object, "/spec/taints");
  Json others = Json::array();
  for (const Json& taint : taints) {
    if (std::ranges::count(kStartupTaints, TextAt(taint, "/key")) == 0) others.push_back(taint);
  }
  if (others.size() == taints.size()) return absl::OkStatus();
  return api
      .Patch(path,
             {{"metadata", {{"resourceVersion", TextAt(object, "/metadata/resourceVersion")}}},
              {"spec", {{"taints", others}}}})
      .status();
}

absl::Status RemoveWaitGate(Api& api, const ObjectRef& pod, const WarmthWeights& weights,
                            const std::vector<std::string>& excluded_hosts) {
  const std::string path = PathOf("/api/v1", pod.name_space, "pods", pod.name);
  ASSIGN_OR_RETURN(Json object, api.Get(path));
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
  PreferWarmNodes(weights, object);
  ExcludeHosts(excluded_hosts, object);
  if (const Json& affinity = At(object, "/spec/affinity"); !affinity.is_null())
    patch["spec"]["affinity"] = affinity;
  return api.Patch(path, patch).status();
}

}  // namespace warmset::kube
