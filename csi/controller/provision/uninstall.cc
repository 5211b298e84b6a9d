#include "csi/controller/provision/uninstall.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <vector>

#include "base/net/url.h"
#include "csi/common/driver.h"
#include "csi/kube/objects.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

using kube::Json;

constexpr int kMaxConflicts = 10;

struct Remaining {
  std::vector<std::string> live_claims;
  std::vector<std::string> being_deleted;
};

absl::StatusOr<Remaining> FindRemaining(kube::Api& api) {
  std::vector<kube::PersistentVolume> volumes;
  const auto add = [&](const kube::Json& object) {
    kube::PersistentVolume volume = kube::PersistentVolume::Parse(object);
    if (volume.driver == kDriverName && !volume.claim.name.empty()) {
      volumes.push_back(std::move(volume));
    }
  };
  RETURN_IF_ERROR(api.List(std::string(kube::PersistentVolume::kCollection), "", add).status());

  Remaining remaining;
  for (const kube::PersistentVolume& volume : volumes) {
    const auto claim = kube::GetClaim(api, volume.claim.name_space, volume.claim.name);
    if (claim.status().code() != Code::kNotFound) RETURN_IF_ERROR(claim.status());
    if (claim.ok() && claim->ref == volume.claim) {
      (claim->deleting ? remaining.being_deleted : remaining.live_claims)
          .push_back(claim->ref.Key());
    } else if (volume.deleted_with_claim) {
      remaining.being_deleted.push_back(volume.name);
    }
  }
  return remaining;
}

// Such as "node1 (pvc-1,pvc-2)", for each node.
absl::StatusOr<std::vector<std::string>> NodesWithUnsentFiles(kube::Api& api) {
  std::vector<std::string> nodes;
  const auto add = [&](const Json& object) {
    const kube::Node parsed = kube::Node::Parse(object);
    const auto volumes = parsed.status.find(kube::kUnsentKey);
    if (volumes == parsed.status.end()) return;
    nodes.push_back(fmt::format("{} ({})", parsed.name, volumes->second));
  };
  RETURN_IF_ERROR(api.List(std::string(kube::Node::kCollection), "", add).status());
  return nodes;
}

// PatchForPod and PatchForNode return a merge patch, or null if there is nothing to remove.
Json PatchForPod(const Json& pod) {
  const Json& gates = kube::At(pod, "/spec/schedulingGates");
  Json others = Json::array();
  for (const Json& gate : gates) {
    if (kube::TextAt(gate, "/name") != kube::kWaitGate) others.push_back(gate);
  }
  Json patch;
  if (others.size() < gates.size()) patch["spec"]["schedulingGates"] = others;
  return patch;
}

Json PatchForNode(const Json& node) {
  Json patch;
  for (const auto& [key, value] : kube::TextMapAt(node, "/metadata/labels")) {
    // Kubelet sets the topology label for a driver, but never removes it.
    if (key.starts_with(kube::kWarmthPrefix) || key == kube::kTopologyKey) {
      patch["metadata"]["labels"][key] = nullptr;
    }
  }
  for (const auto& [key, value] : kube::TextMapAt(node, "/metadata/annotations")) {
    if (key.starts_with(kube::kStatusPrefix)) patch["metadata"]["annotations"][key] = nullptr;
  }
  return patch;
}

absl::Status Edit(kube::Api& api, const std::string& path, Json (*patch_for)(const Json&)) {
  for (int conflicts = 0;; ++conflicts) {
    ASSIGN_OR_RETURN(const Json object, api.Get(path));
    Json patch = patch_for(object);
    if (patch.is_null()) return absl::OkStatus();
    patch["metadata"]["resourceVersion"] = kube::TextAt(object, "/metadata/resourceVersion");
    absl::Status status = api.Patch(path, patch).status();
    if (status.code() != Code::kAborted || conflicts == kMaxConflicts) return status;
  }
}

absl::Status EditAll(kube::Api& api, const std::string& resource, const std::string& field_selector,
                     Json (*patch_for)(const Json&)) {
  std::vector<kube::ObjectRef> marked;
  const auto add = [&](const Json& object) {
    if (!patch_for(object).is_null()) marked.push_back(kube::ObjectRef::Of(object));
  };
  absl::Status result = api.List("/api/v1/" + resource, field_selector, add).status();
  for (const kube::ObjectRef& ref : marked) {
    const std::string path = ref.name_space.empty()
                                 ? fmt::format("/api/v1/{}/{}", resource, UrlEncode(ref.name))
                                 : kube::PathOf("/api/v1", ref.name_space, resource, ref.name);
    const absl::Status status = Edit(api, path, patch_for);
    if (status.code() != Code::kNotFound) result.Update(Annotate(status, "{}", ref.Key()));
  }
  return Annotate(result, "cannot clean up {}", resource);
}

}  // namespace

absl::Status CleanUpPodsAndNodes(kube::Api& api) {
  absl::Status result = EditAll(api, "pods", "spec.nodeName=", PatchForPod);
  result.Update(EditAll(api, "nodes", "", PatchForNode));
  return result;
}

absl::Status WaitForNoVolumes(kube::Api& api, Clock& clock, absl::Duration timeout) {
  const absl::Time deadline = clock.Now() + timeout;
  for (;; clock.SleepFor(absl::Seconds(1), {})) {
    ASSIGN_OR_RETURN(const Remaining remaining, FindRemaining(api));
    if (!remaining.live_claims.empty()) {
      return Error(Code::kFailedPrecondition,
                   "cannot uninstall while these claims exist; delete them, and their pods: {}",
                   fmt::join(remaining.live_claims, ", "));
    }
    // Read the nodes last: the leader may annotate a node only once the claim is being deleted.
    ASSIGN_OR_RETURN(const std::vector<std::string> unsent, NodesWithUnsentFiles(api));
    if (remaining.being_deleted.empty() && unsent.empty()) return absl::OkStatus();
    if (clock.Now() < deadline) continue;
    if (!unsent.empty()) {
      return Error(Code::kFailedPrecondition, Reason::kUnsentFiles,
                   "cannot uninstall while these nodes have written files that the origin lacks; "
                   "see `kubectl warmset doctor -A`: {}",
                   fmt::join(unsent, ", "));
    }
    return Error(Code::kDeadlineExceeded,
                 "cannot uninstall while these claims or volumes are still being deleted (a claim "
                 "is deleted only after its pods): {}",
                 fmt::join(remaining.being_deleted, ", "));
  }
}

}  // namespace warmset::csi
