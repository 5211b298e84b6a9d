#include "csi/controller/placement/gates.h"

#include <algorithm>

#include "base/warm_report.h"
#include "csi/controller/placement/claim_status.h"
#include "csi/kube/well_known.h"

namespace warmset::csi {
namespace {

using kube::State;

using node::WarmReport;

// The state of one claim's copies, on the nodes that a pod could run on.
struct Readiness {
  std::set<std::string> complete_on;  // By node name.
  bool busy = false;
  std::string problem;
};

Readiness ReadinessOfCopies(const ClaimState& claim, const kube::Pod& pod,
                            const ClusterSnapshot& snapshot, const Plan& plan) {
  Readiness readiness{.busy = plan.CopiesOf(claim).empty()};
  for (const std::string& name : plan.CopiesOf(claim)) {
    const Host& host = snapshot.hosts.at(name);
    if (!host.CanRun(pod)) continue;
    const WarmReport progress = claim.ProgressOn(host);
    // A disconnected node counts as busy until it reconnects, or its copy moves to another node.
    const WarmReport::State state = host.live() ? progress.state() : WarmReport::WARMING;
    if (host.live() && IsComplete(progress)) {
      readiness.complete_on.insert(name);
    } else if (state == WarmReport::FAILED || state == WarmReport::NO_ROOM) {
      readiness.problem = IncompleteCopyMessage(claim, host, progress);
    } else {
      readiness.busy = true;
    }
  }
  return readiness;
}

// The readiness of a sharded copy, which a pod can read from any node.
Readiness ReadinessOfShards(const ClaimState& claim, const ClusterSnapshot& snapshot,
                            const Plan& plan) {
  const ClaimStatus claim_status = ClaimStatus::Of(claim, snapshot, plan);
  const auto disconnected = [&](const std::string& name) {
    return !snapshot.hosts.at(name).live();
  };
  const auto complete = [&](const std::string& name) {
    return IsComplete(plan.ProgressOn(claim, snapshot.hosts.at(name)));
  };
  const bool warm =
      claim_status.state == State::kWarm || (claim_status.reason == Reason::kNoMatch &&
                                             std::ranges::all_of(plan.CopiesOf(claim), complete));
  if (!warm && (claim_status.state == State::kPartial || claim_status.state == State::kFailed)) {
    return {.problem = claim_status.message};
  }
  return {.busy = !warm || std::ranges::any_of(plan.CopiesOf(claim), disconnected)};
}

template <typename... Args>
GateRelease ReleaseCold(fmt::format_string<Args...> cause, Args&&... args) {
  return {.warning = "The pod is released for scheduling before its data is warm: " +
                     fmt::format(cause, std::forward<Args>(args)...)};
}

}  // namespace

std::optional<GateRelease> DecideRelease(const PendingPod& pending, const ClusterSnapshot& snapshot,
                                         const Plan& plan, absl::Time now) {
  for (const ClaimState* claim : pending.claims) {
    if (claim->dataset.ok()) continue;
    return ReleaseCold("claim {}: {}", claim->pvc.ref.name, Message(claim->dataset.status()));
  }
  const auto pod_node = plan.pod_nodes.find(pending.pod.ref.uid);
  if (!pending.awaited.empty() &&
      (snapshot.hosts.empty() || (pod_node != plan.pod_nodes.end() && pod_node->second.empty()))) {
    // A node gets no new copy while it is disconnected, as it briefly is for each new certificate.
    const auto may_return = [&](const auto& entry) {
      return !entry.second.live() && entry.second.CanRun(pending.pod);
    };
    if (now < pending.deadline && std::ranges::any_of(snapshot.hosts, may_return))
      return std::nullopt;
    return ReleaseCold(
        "no node that it could run on has a cache, matches prewarm-nodes, and has enough resources "
        "left for it.");
  }

  bool busy = pending.lacks_claim;
  std::optional<std::set<std::string>> allowed;
  for (const ClaimState* claim : pending.awaited) {
    const bool sharded = plan.ShardingOf(*claim) != nullptr;
    Readiness readiness = sharded ? ReadinessOfShards(*claim, snapshot, plan)
                                  : ReadinessOfCopies(*claim, pending.pod, snapshot, plan);
    // Release the pod without a node constraint even if other copies are complete. The pods of a
    // job might not all fit on the nodes that have those copies.
    if (!readiness.busy && !readiness.problem.empty()) {
      return ReleaseCold("claim {}: {}", claim->pvc.ref.name, readiness.problem);
    }
    busy |= readiness.busy || (!sharded && readiness.complete_on.empty());
    if (sharded || std::ranges::count(pending.required, claim) == 0) continue;
    if (allowed) {
      std::erase_if(readiness.complete_on, [&](const auto& n) { return !allowed->contains(n); });
    }
    allowed = std::move(readiness.complete_on);
  }
  if (busy && now < pending.deadline) return std::nullopt;
  if (busy && pending.asked_to_wait) {
    return ReleaseCold("its wait-timeout of {} has passed.",
                       absl::FormatDuration(pending.deadline - pending.pod.created));
  }
  if (!allowed) return GateRelease();
  if (allowed->empty()) {
    return ReleaseCold("no single node holds a complete copy of all of its claims.");
  }
  return GateRelease{.warm_nodes = *std::move(allowed)};
}

std::vector<std::string> ExcludedHosts(const kube::Pod& pod, const GateRelease& release,
                                       const ClusterSnapshot& snapshot) {
  std::vector<std::string> names;
  if (release.warm_nodes.empty()) return names;
  const auto add = [&](const kube::Node& node) {
    // Taints come and go.
    const kube::NodeSchedulingInfo untainted{.allocatable = node.scheduling.allocatable};
    const auto label = node.labels.find(kube::kHostNameLabel);
    if (label != node.labels.end() && !release.warm_nodes.contains(node.name) &&
        pod.requirements.SatisfiedBy(node.name, node.labels, untainted)) {
      names.push_back(label->second);
    }
  };
  for (const auto& [name, host] : snapshot.hosts) add(host.node);
  for (const kube::Node& node : snapshot.other_nodes) add(node);
  return names;
}

absl::StatusOr<GateRelease> WarmNodeFit::Confirm(const kube::Pod& pod, GateRelease release) {
  if (release.warm_nodes.empty()) return release;
  std::vector<std::string> names(release.warm_nodes.begin(), release.warm_nodes.end());
  if (const auto planned = plan_.pod_nodes.find(pod.ref.uid); planned != plan_.pod_nodes.end()) {
    std::ranges::partition(names, [&](const std::string& name) { return name == planned->second; });
  }
  // The plan has seen to anti-affinity. Here it would count against the pods of DaemonSets too.
  const kube::PodRequirements requirements{.requests = pod.requirements.requests};
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(kube::Resources* const taken, TakenOn(name));
    if (!requirements.FitsOn(snapshot_.hosts.at(name).node.scheduling, *taken)) continue;
    kube::AddTo(*taken, requirements.requests);
    return release;
  }
  return GateRelease{.warning =
                         "The pod is not restricted to the nodes that hold its data, because other "
                         "pods fill them."};
}

absl::StatusOr<kube::Resources*> WarmNodeFit::TakenOn(const std::string& node_name) {
  if (const auto known = taken_.find(node_name); known != taken_.end()) return &known->second;
  ASSIGN_OR_RETURN(auto requests, kube::ListRequestsOnNode(api_, node_name));
  // Pods that were released for this node, and that the scheduler has yet to bind.
  for (const PendingPod& pending : snapshot_.pending_pods) {
    const kube::Pod& pod = pending.pod;
    const auto planned = plan_.pod_nodes.find(pod.ref.uid);
    if (!pod.gated && pod.node.empty() && planned != plan_.pod_nodes.end() &&
        planned->second == node_name)
      requests.emplace(pod.ref.uid, pod.requirements.requests);
  }
  kube::Resources& taken = taken_[node_name];
  for (const auto& [uid, resources] : requests) kube::AddTo(taken, resources);
  return &taken;
}

}  // namespace warmset::csi
