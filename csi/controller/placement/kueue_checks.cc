#include "csi/controller/placement/kueue_checks.h"

#include <algorithm>

#include "csi/controller/placement/claim_status.h"
#include "csi/controller/placement/gates.h"
#include "csi/kube/edits.h"

namespace warmset::csi {
namespace {

// Returns what the pod would wait for, or "". That is what a gated pod waits for, and also any
// prewarm of its claims that is under way.
std::string ObstacleOf(const PendingPod& pending, const ClusterSnapshot& snapshot, const Plan& plan,
                       absl::Time now) {
  for (const ClaimState* claim : pending.claims) {
    const ClaimStatus status = ClaimStatus::Of(*claim, snapshot, plan);
    if (status.state != kube::State::kWarming && status.state != kube::State::kListing) continue;
    const absl::Time deadline = pending.asked_to_wait
                                    ? pending.deadline
                                    : pending.pod.created + claim->options().wait_timeout;
    if (now < deadline) return fmt::format("Claim {}: {}", claim->pvc.ref.name, status.message);
  }
  return DecideRelease(pending, snapshot, plan, now) ? "" : "A claim is missing, or not bound yet.";
}

kube::CheckVerdict VerdictOn(const kube::Workload& workload, const ClusterSnapshot& snapshot,
                             const Plan& plan, absl::Time now) {
  for (const kube::Pod& pod : workload.pods) {
    const auto pending = std::ranges::find(snapshot.pending_pods, pod.ref,
                                           [](const PendingPod& p) { return p.pod.ref; });
    // The workload may be newer than the snapshot.
    std::string obstacle = pending == snapshot.pending_pods.end()
                               ? "Its claims have not been checked yet."
                               : ObstacleOf(*pending, snapshot, plan, now);
    if (!obstacle.empty())
      return {.message = std::move(obstacle), .retry_after = KueueChecks::kRetryAfter};
  }
  return {.ready = true, .message = "There is no data to wait for."};
}

}  // namespace

std::set<std::string> KueueChecks::OurChecks() const {
  std::set<std::string> names;
  checks_.Visit([&](const kube::AdmissionCheck& check) {
    if (check.controller == kube::kAdmissionCheckController) names.insert(check.name);
  });
  return names;
}

std::map<std::string, kube::Pod> KueueChecks::QueuedPods() const {
  const std::set<std::string> ours = OurChecks();
  std::map<std::string, kube::Pod> pods;
  workloads_.Visit([&](const kube::Workload& workload) {
    const auto is_ours = [&](const auto& check) { return ours.contains(check.first); };
    if (!workload.queued || std::ranges::none_of(workload.checks, is_ours)) return;
    for (kube::Pod pod : workload.pods) {
      pod.gated = pod.queued = true;
      // Kueue adds the tolerations of a flavor only at admission.
      pod.requirements.tolerations = {{.any_value = true}};
      pods[pod.ref.Key()] = pod;
    }
  });
  return pods;
}

absl::StatusOr<bool> KueueChecks::Answer(const ClusterSnapshot& snapshot, const Plan& plan,
                                         absl::Time now) {
  bool needed = false;
  const std::set<std::string> ours = OurChecks();
  for (const auto& [name, check] : checks_.All()) {
    if (check.active || !ours.contains(name)) continue;
    needed = true;
    RETURN_IF_ERROR(kube::IgnoreObjectError(api_, kube::ActivateAdmissionCheck(api_, name), name));
  }
  std::vector<kube::Workload> queued;
  workloads_.Visit([&](const kube::Workload& workload) {
    if (workload.queued) queued.push_back(workload);
  });
  for (const kube::Workload& workload : queued) {
    for (const auto& [check, state] : workload.checks) {
      if (state != (workload.has_quota ? "Pending" : "Retry") || !ours.contains(check)) continue;
      needed = true;
      const absl::Status status =
          workload.has_quota ? kube::AnswerAdmissionCheck(api_, workload.ref, check,
                                                          VerdictOn(workload, snapshot, plan, now))
                             : kube::ReopenAdmissionCheck(api_, workload.ref, check);
      RETURN_IF_ERROR(kube::IgnoreObjectError(api_, status, workload.ref.Key()));
    }
  }
  return needed;
}

}  // namespace warmset::csi
