#include "cli/kubectl/driver_checks.h"

#include <algorithm>

#include "base/config/units.h"
#include "cli/kubectl/display.h"
#include "cli/kubectl/remedy.h"
#include "csi/common/driver.h"

namespace warmset::kubectl {
namespace {

// Long, to allow for skew between the controller's clock and this machine's.
constexpr absl::Duration kStaleLease = absl::Minutes(2);
// Enough if the webhook does not answer either.
constexpr absl::Duration kSuspectLease = absl::Seconds(20);
// A DaemonSet tries to create a refused pod again at least this often.
constexpr absl::Duration kStaleRefusal = absl::Minutes(20);
// Enough for a new node to pull the image and report.
constexpr absl::Duration kMaxNodeStartup = absl::Minutes(5);

absl::Time LatestPodCreation(const ClusterView& cluster, const std::string& component) {
  absl::Time latest = absl::InfinitePast();
  for (const PodView& pod : cluster.driver.value_or(std::vector<PodView>()))
    if (pod.component == component) latest = std::max(latest, pod.created);
  return latest;
}

// Why the API server refuses the component's pods, if it has done so lately and not before `since`.
std::optional<Finding> RefusedPods(const ClusterView& cluster, const std::string& component,
                                   absl::Time since = absl::InfinitePast()) {
  // A ReplicaSet's name is its Deployment's with a suffix.
  const EventView* refusal =
      LatestEvent(cluster.refused_pods, "FailedCreate", [&](const EventView& event) {
        return (event.object_name + "-").starts_with("warmset-" + component + "-");
      });
  if (refusal == nullptr || refusal->last_seen < std::max(since, cluster.now - kStaleRefusal))
    return std::nullopt;
  return Problem(
      "PodsRefused",
      fmt::format("The cluster refuses warmset's {} pods: {}", component, refusal->message),
      "Exempt warmset's namespace from the policy or the quota that the message names. For Pod "
      "Security, label it pod-security.kubernetes.io/enforce=privileged. On OpenShift, set the "
      "chart's openshift.");
}

std::optional<Finding> ControllerFault(const ClusterView& cluster) {
  constexpr std::string_view kEffect =
      "Running pods can still read, but first mounts, gated pods and new prewarms wait, and the "
      "status of claims is out of date.";
  if (const std::optional<std::string> why = WhyNotReady(cluster, "controller")) {
    return Problem("ControllerDown",
                   fmt::format("warmset's controller is not running: {}. {}", *why, kEffect),
                   "Scale the Deployment warmset-controller up, if it is scaled to 0. " +
                       InspectHint("controller"));
  }
  if (!cluster.leases || cluster.leases->empty()) return std::nullopt;
  // An earlier installation may have left a lease in another namespace.
  const absl::Time renewed = std::ranges::max(*cluster.leases, {}, &LeaseView::renewed).renewed;
  if (cluster.now - renewed <=
      (cluster.webhook_answers.value_or(true) ? kStaleLease : kSuspectLease))
    return std::nullopt;
  return Problem("ControllerDown",
                 fmt::format("No replica of warmset's controller has led since {}. {}",
                             FormatUtc(renewed), kEffect),
                 "Read the logs of the Deployment warmset-controller, and restart it.");
}

// A rollout leaves the old pod running until the new one is ready, so nothing else would notice.
std::optional<Finding> StuckRollout(const ClusterView& cluster) {
  for (const PodView& pod : cluster.driver.value_or(std::vector<PodView>())) {
    const bool per_node = pod.component == "plugin" || pod.component == "sidecar";
    if (pod.ready || pod.waiting_reason.empty() || (!per_node && pod.component != "controller") ||
        WhyNotReady(cluster, pod.component, per_node ? pod.node : "")) {
      continue;
    }
    return Problem(
        "RolloutStuck",
        fmt::format("The {} pod {} cannot start: {}", pod.component, pod.ref.name,
                    pod.waiting_reason),
        "Fix the chart's values, or free resources on the node. " + InspectHint(pod.component));
  }
  return std::nullopt;
}

bool HasPod(const ClusterView& cluster, const std::string& component, const std::string& node) {
  return std::ranges::any_of(
      cluster.driver.value_or(std::vector<PodView>()),
      [&](const PodView& pod) { return pod.node == node && pod.component == component; });
}

bool HasAnyCache(const ClusterView& cluster) {
  return cluster.nodes && std::ranges::any_of(*cluster.nodes, [](const NodeView& node) {
           return node.capacity_bytes > 0U;
         });
}

// Returns nothing if the plugin and the sidecar are ready, or if the user cannot tell.
std::vector<Finding> NodePodFaults(const ClusterView& cluster, const std::string& name,
                                   bool in_use) {
  std::vector<Finding> findings;
  const std::optional<std::string> no_plugin = WhyNotReady(cluster, "plugin", name);
  const std::optional<std::string> no_sidecar = WhyNotReady(cluster, "sidecar", name);
  if (!no_plugin && !no_sidecar) return findings;
  const std::string component = no_plugin ? "plugin" : "sidecar";
  if (!HasPod(cluster, component, name)) {
    if (std::optional<Finding> refused = RefusedPods(cluster, component))
      findings.push_back(*std::move(refused));
  }
  if (no_plugin && !in_use && !HasPod(cluster, "plugin", name) &&
      !HasPod(cluster, "sidecar", name)) {
    findings.push_back(Note(
        "NoDriver", "warmset does not run there, so no claim can be mounted.",
        "If it should, see the chart's nodes.nodeSelector, nodes.affinity and nodes.tolerations."));
  } else if (no_plugin) {
    findings.push_back(Problem(
        "NoDriver",
        fmt::format("warmset's plugin is not running on {}, so no pod can mount a claim there: {}.",
                    name, *no_plugin),
        "Run the pod on another node, or see that the chart's nodes.nodeSelector and "
        "nodes.tolerations cover this one. " +
            InspectHint("plugin")));
  } else if (no_sidecar) {
    findings.push_back(Problem(
        "NoSidecar",
        fmt::format("warmset's cache sidecar is not running on {}, so reads wait there: {}.", name,
                    *no_sidecar),
        InspectHint("sidecar")));
  }
  return findings;
}

}  // namespace

bool IsInstalled(const ClusterView& cluster) {
  return !cluster.classes || std::ranges::any_of(*cluster.classes, IsOurs) ||
         (cluster.driver && !cluster.driver->empty());
}

std::vector<Finding> DiagnoseInstallation(const ClusterView& cluster) {
  if (!IsInstalled(cluster)) {
    return {Problem("NotInstalled", "No storage class of this cluster is warmset's.",
                    "Install the Helm chart, or choose another cluster with --context.")};
  }
  std::vector<Finding> findings;
  const auto missing = [&](std::string_view what) {
    findings.push_back(
        Problem("IncompleteInstall", fmt::format("warmset's {}.", what),
                "Run `helm upgrade` with the release's values, which creates it again."));
  };
  if (cluster.classes && std::ranges::none_of(*cluster.classes, IsOurs))
    missing("StorageClass is missing, so no new claim gets a volume");
  if (cluster.csi_drivers &&
      std::ranges::count(*cluster.csi_drivers, csi::kDriverName, &CsiDriverView::name) == 0)
    missing("CSIDriver is missing, so new pods wait for their volumes to be attached");

  for (const std::string component : {"controller", "plugin", "sidecar"}) {
    if (!cluster.workloads) break;
    const auto workload =
        std::ranges::find(*cluster.workloads, "warmset-" + component, &WorkloadView::name);
    if (workload == cluster.workloads->end()) {
      missing(fmt::format("{} warmset-{} is missing, so nothing makes those pods",
                          component == "controller" ? "Deployment" : "DaemonSet", component));
    } else if (workload->lacks_pods) {
      // A rollout also lacks pods while it waits for its latest one, which was not refused.
      if (auto refused = RefusedPods(cluster, component, LatestPodCreation(cluster, component)))
        findings.push_back(*std::move(refused));
    }
  }

  if (std::optional<Finding> fault = ControllerFault(cluster)) {
    findings.push_back(*std::move(fault));
  } else if (!cluster.webhook_answers.value_or(true)) {
    findings.push_back(Problem(
        "WebhookDown",
        "warmset's webhook does not answer. Pods are admitted, but neither wait for their data nor "
        "prefer warm nodes.",
        "See that the controller runs and that the MutatingWebhookConfiguration warmset-webhook "
        "exists. Then let the API server reach the controller's port, or change the chart's "
        "controller.webhookPort or controller.hostNetwork."));
  }
  if (std::optional<Finding> stuck = StuckRollout(cluster)) findings.push_back(*std::move(stuck));
  return findings;
}

std::vector<Finding> DiagnoseNode(const ClusterView& cluster, const std::string& name,
                                  bool in_use) {
  const NodeView* node = cluster.FindNode(name);
  if (node != nullptr && node->down) {
    Finding down =
        Problem("NodeDown", "Kubernetes says that the node is not ready.",
                "Bring it back, or replace it. Its prewarmed copies move by themselves.");
    return {in_use ? down : AsNote(down)};
  }
  std::vector<Finding> findings = NodePodFaults(cluster, name, in_use);
  if (node == nullptr) return findings;
  if (node->scheduling.HasStartupTaint() && cluster.now - node->created > kMaxNodeStartup &&
      cluster.driver && !HasPod(cluster, "plugin", name)) {
    findings.push_back(Problem(
        "StartupTaint",
        "The node keeps warmset's start-up taint, because warmset does not run there. It takes no "
        "jobs.",
        "Let the chart's nodes.nodeSelector, nodes.affinity and nodes.tolerations cover the node, "
        "or remove the taint from it and from its pool."));
  }
  const bool silent = !node->disconnected_since.empty() || (cluster.driver && !node->room_bytes);
  if (silent && findings.empty() && !ControllerFault(cluster)) {
    findings.push_back(Problem(
        "NotReporting",
        "The node does not report to the controller. Its sidecar hangs, or its plugin cannot reach "
        "the controller, so reads or first mounts wait there.",
        "Read the plugin's log. Let nodes reach the controller's port 9443, or delete the node's "
        "sidecar pod."));
  }
  if (!node->fault.empty()) {
    findings.push_back(DiskFault(name, node->fault));
  } else if (node->capacity_bytes == 0U && (in_use || !HasAnyCache(cluster))) {
    findings.push_back(
        Problem("NoCache", "There is no cache there, so every read crosses the network.",
                "Give the chart's config a tier whose path exists on the node, and has "
                "more free space and inodes than its keepFree."));
  }
  return findings;
}

std::optional<std::string> WhyNotReady(const ClusterView& cluster, std::string_view component,
                                       std::string_view node) {
  if (!cluster.driver) return std::nullopt;
  std::string why = "it has no pod";
  for (const PodView& pod : *cluster.driver) {
    if (pod.component != component || (!node.empty() && pod.node != node)) continue;
    if (pod.ready) return std::nullopt;
    why = fmt::format("its pod {} is not ready{}", pod.ref.name,
                      pod.waiting_reason.empty() ? "" : " (" + pod.waiting_reason + ")");
  }
  return why;
}

Finding DiskFault(const std::string& node, const std::string& fault) {
  return Problem(
      "DiskFault",
      fmt::format("A cache disk of {} is offline, so its reads cross the network: {}", node, fault),
      "Repair or replace the disk; warmset takes it back once it works. Until then, "
      "cordon the node to keep new jobs off it.");
}

}  // namespace warmset::kubectl
