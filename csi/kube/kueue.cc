#include "csi/kube/kueue.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/time/clock.h"
#include "base/net/url.h"

namespace warmset::kube {
namespace {

bool HasCondition(const Json& object, std::string_view type) {
  const Json& conditions = At(object, "/status/conditions");
  return std::any_of(conditions.begin(), conditions.end(), [&](const Json& condition) {
    return TextAt(condition, "/type") == type && TextAt(condition, "/status") == "True";
  });
}

// If the check is in state `from`, merges `change` into it. Unless `eviction` is empty, it becomes
// the message of the workload's Evicted condition.
absl::Status ChangeCheck(Api& api, const ObjectRef& workload, const std::string& check,
                         std::string_view from, const Json& change, std::string_view eviction) {
  const std::string path =
      PathOf("/apis/kueue.x-k8s.io/v1beta2", workload.name_space, "workloads", workload.name);
  ASSIGN_OR_RETURN(const Json object, api.Get(path));
  Json checks = At(object, "/status/admissionChecks");
  const auto found = std::find_if(checks.begin(), checks.end(), [&](const Json& state) {
    return TextAt(state, "/name") == check && TextAt(state, "/state") == from;
  });
  if (found == checks.end()) return absl::OkStatus();
  const std::string now = FormatTimestamp(absl::Now());
  found->update(change);
  (*found)["lastTransitionTime"] = now;
  Json patch = {{"metadata", {{"resourceVersion", TextAt(object, "/metadata/resourceVersion")}}},
                {"status", {{"admissionChecks", checks}}}};
  if (!eviction.empty()) {
    Json& conditions = patch["status"]["conditions"];
    for (const Json& condition : At(object, "/status/conditions")) {
      if (TextAt(condition, "/type") != "Evicted") conditions.push_back(condition);
    }
    conditions.push_back({{"type", "Evicted"},
                          {"status", "True"},
                          {"reason", "AdmissionCheck"},
                          {"message", eviction},
                          {"lastTransitionTime", now}});
  }
  return api.Patch(path + "/status", patch).status();
}

}  // namespace

AdmissionCheck AdmissionCheck::Parse(const Json& object) {
  return {.name = TextAt(object, "/metadata/name"),
          .controller = TextAt(object, "/spec/controllerName"),
          .active = HasCondition(object, "Active")};
}

Workload Workload::Parse(const Json& object) {
  Workload workload{.ref = ObjectRef::Of(object),
                    .has_quota = HasCondition(object, "QuotaReserved"),
                    .queued = At(object, "/spec/active") != false &&
                              !HasCondition(object, "Admitted") &&
                              !HasCondition(object, "Finished")};
  for (const Json& check : At(object, "/status/admissionChecks")) {
    workload.checks[TextAt(check, "/name")] = TextAt(check, "/state");
  }
  for (const Json& pod_set : At(object, "/spec/podSets")) {
    Pod pod = Pod::Parse(At(pod_set, "/template"));
    // The claim of an ephemeral volume is named after its pod, and neither exists yet.
    for (const Json& volume : At(pod_set, "/template/spec/volumes")) {
      if (volume.contains("ephemeral"))
        std::erase(pod.claims, pod.ref.name + "-" + TextAt(volume, "/name"));
    }
    if (pod.claims.empty()) continue;
    const std::string suffix = "/" + TextAt(pod_set, "/name");
    pod.ref = {workload.ref.name_space, workload.ref.name + suffix, workload.ref.uid + suffix};
    pod.created = TimeAt(object, "/metadata/creationTimestamp");
    workload.pods.push_back(std::move(pod));
  }
  return workload;
}

absl::Status ActivateAdmissionCheck(Api& api, const std::string& name) {
  const Json active = {{"type", "Active"},
                       {"status", "True"},
                       {"reason", "Active"},
                       {"message", "warmset answers this check."},
                       {"lastTransitionTime", FormatTimestamp(absl::Now())}};
  const std::string path =
      fmt::format("{}/{}/status", AdmissionCheck::kCollection, UrlEncode(name));
  return api.Patch(path, {{"status", {{"conditions", Json::array({active})}}}}).status();
}

absl::Status AnswerAdmissionCheck(Api& api, const ObjectRef& workload, const std::string& check,
                                  const CheckVerdict& verdict) {
  Json answer = {{"state", verdict.ready ? "Ready" : "Retry"}, {"message", verdict.message}};
  if (verdict.ready) return ChangeCheck(api, workload, check, "Pending", answer, "");
  answer["requeueAfterSeconds"] = absl::ToInt64Seconds(verdict.retry_after);
  return ChangeCheck(api, workload, check, "Pending", answer, "warmset is loading its data.");
}

absl::Status ReopenAdmissionCheck(Api& api, const ObjectRef& workload, const std::string& check) {
  // Kueue looks again at a workload that it has set aside only if one of its conditions changes.
  return ChangeCheck(api, workload, check, "Retry", {{"state", "Pending"}},
                     "warmset was loading its data, and will check it again.");
}

}  // namespace warmset::kube
