#pragma once

// The few fields of Kueue's objects that warmset uses, and its changes to them.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "csi/kube/objects.h"

namespace warmset::kube {

// The `controllerName` of the AdmissionChecks that warmset answers.
inline constexpr char kAdmissionCheckController[] = "warmset.io/data-ready";

struct AdmissionCheck {
  static constexpr std::string_view kCollection = "/apis/kueue.x-k8s.io/v1beta2/admissionchecks";
  static AdmissionCheck Parse(const Json& object);

  std::string name;
  std::string controller;
  bool active = false;

  bool operator==(const AdmissionCheck&) const = default;
};

struct Workload {
  static constexpr std::string_view kCollection = "/apis/kueue.x-k8s.io/v1beta2/workloads";
  static Workload Parse(const Json& object);

  ObjectRef ref;
  // One for each pod set that names claims, with the workload's namespace and creation time.
  std::vector<Pod> pods;
  TextMap checks;  // The state of each admission check, by its name.
  bool has_quota = false;
  bool queued = false;  // It is active, and neither admitted nor finished.

  bool operator==(const Workload&) const = default;
};

// Kueue uses no queue that has an inactive check.
absl::Status ActivateAdmissionCheck(Api& api, const std::string& name);

struct CheckVerdict {
  // If not, Kueue takes back the workload's quota, and queues it again after `retry_after`.
  bool ready = false;
  std::string message;
  absl::Duration retry_after;
};

// Does nothing unless the check is pending. A retry also marks the workload as evicted. Kueue 0.17
// would do that only once `retry_after` has passed, and leave it the quota until then.
//   Aborted: the workload changed between the read and the write.
absl::Status AnswerAdmissionCheck(Api& api, const ObjectRef& workload, const std::string& check,
                                  const CheckVerdict& verdict);

// Makes a check that says "Retry" pending again. Kueue does so only after evictions of its own.
absl::Status ReopenAdmissionCheck(Api& api, const ObjectRef& workload, const std::string& check);

}  // namespace warmset::kube
