#include "cli/kubectl/cluster_view.h"

#include <algorithm>
#include <future>

#include "absl/time/clock.h"
#include "csi/kube/well_known.h"

namespace warmset::kubectl {
namespace {

constexpr absl::Duration kTimeout = absl::Minutes(1);

// These must match the Helm chart.
constexpr char kDriverObjects[] = "--selector=app.kubernetes.io/name=warmset";
constexpr char kControllerLease[] = "--field-selector=metadata.name=warmset-controller";

// Starts listing in the background. Waiting on the returned future fills in `into`, or records the
// error in `view`.
template <typename T>
std::future<void> List(const Client& client, const std::string& what, Client::Arguments arguments,
                       std::optional<std::vector<T>>& into, ClusterView& view) {
  arguments.insert(arguments.begin(), {"get", "--output=json"});
  auto reply = std::async(std::launch::async, &Client::Try, &client, arguments, kTimeout, "");
  return std::async(std::launch::deferred, [&, what, reply = std::move(reply)]() mutable {
    const absl::StatusOr<std::string> json = reply.get();
    absl::StatusOr<std::vector<T>> objects = json.ok() ? ParseAll<T>(*json) : json.status();
    if (objects.ok()) {
      into = *std::move(objects);
    } else if (absl::IsPermissionDenied(objects.status())) {
      view.unseen[what] = "you may not list them";
      view.forbidden.insert(what);
    } else {
      view.unseen[what] = Message(objects.status());
    }
  });
}

// A pod that the webhook must refuse, and that any Pod Security level allows.
constexpr char kProbePod[] = R"({"apiVersion": "v1", "kind": "Pod",
  "metadata": {"generateName": "warmset-probe-", "annotations": {"warmset.io/placement": "probe"}},
  "spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "warmset-probe"}}],
    "containers": [{"name": "probe", "image": "probe", "securityContext": {
      "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
      "seccompProfile": {"type": "RuntimeDefault"}}}]}})";

// The webhook fails open, so only a request can show that the API server reaches it.
void ProbeWebhook(const Client& client, ClusterView& view) {
  const absl::Status status =
      client
          .Try({"create", "--dry-run=server", "--validate=false", "--filename=-"}, kTimeout,
               kProbePod)
          .status();
  const auto says = [&](std::string_view words) {
    return Message(status).find(words) != std::string_view::npos;
  };
  if (says(kube::kWebhookRefusal)) {
    view.webhook_answers = true;
  } else if (status.ok() || says("failed quota: ") || says("exceeded quota: ")) {
    view.webhook_answers = false;  // A ResourceQuota sees only a pod that has passed the webhooks.
  } else if (absl::IsPermissionDenied(status)) {
    view.unseen["the webhook"] = "a dry run of a pod is forbidden here";
    view.forbidden.insert("the webhook");
  } else {
    view.unseen["the webhook"] = Message(status);
  }
}

}  // namespace

const EventView* LatestEvent(const std::optional<std::vector<EventView>>& events,
                             std::string_view reason,
                             const std::function<bool(const EventView&)>& matches) {
  const EventView* latest = nullptr;
  if (!events) return latest;
  for (const EventView& event : *events) {
    if (event.reason == reason && matches(event) &&
        (latest == nullptr || event.last_seen >= latest->last_seen)) {
      latest = &event;
    }
  }
  return latest;
}

std::uint64_t Percent(std::uint64_t part, std::uint64_t whole) {
  if (part >= whole) return 100;
  const double percent = 100 * static_cast<double>(part) / static_cast<double>(whole);
  return std::min<std::uint64_t>(99, static_cast<std::uint64_t>(percent));
}

std::optional<std::uint64_t> ClusterView::WarmthOf(const ClaimView& claim,
                                                   const std::string& node) const {
  const kube::StatusDetail& detail = claim.detail;
  if (!detail.bytes) return std::nullopt;
  const auto held = detail.cached_bytes.find(node);
  if (held != detail.cached_bytes.end()) return Percent(held->second, *detail.bytes);
  if (detail.nodes <= detail.cached_bytes.size()) return Percent(0, *detail.bytes);
  // The claim's status lists only the warmest nodes. Fall back to the node's label, which is
  // coarser.
  const NodeView* found = FindNode(node);
  if (found == nullptr) return std::nullopt;
  return found->warmth.contains(detail.node_label) ? found->warmth.at(detail.node_label) : 0;
}

std::vector<const PodView*> ClusterView::PodsOf(const ClaimView& claim) const {
  std::vector<const PodView*> users;
  if (!pods) return users;
  for (const PodView& pod : *pods) {
    if (pod.Uses(claim)) users.push_back(&pod);
  }
  return users;
}

const NodeView* ClusterView::FindNode(const std::string& name) const {
  if (!nodes) return nullptr;
  const auto found = std::ranges::find(*nodes, name, &NodeView::name);
  return found == nodes->end() ? nullptr : &*found;
}

absl::StatusOr<ClusterView> FetchClusterView(const Client& client, Depth depth,
                                             bool all_namespaces) {
  ClusterView cluster{.now = absl::Now(), .all_namespaces = all_namespaces};
  const std::string scope = fmt::format("--all-namespaces={}", all_namespaces);
  ASSIGN_OR_RETURN(const std::string claims, client.Run({"get", "pvc", "--output=json", scope}));
  ASSIGN_OR_RETURN(cluster.claims, ParseAll<ClaimView>(claims));

  std::vector<std::future<void>> lists;
  const auto list = [&](const char* what, const Client::Arguments& arguments, auto& into) {
    lists.push_back(List(client, what, arguments, into, cluster));
  };
  list("pods", {"pods", scope}, cluster.pods);
  list("nodes", {"nodes"}, cluster.nodes);
  if (depth == Depth::kDoctor) {
    list("Events", {"events", scope, "--field-selector=type=Warning"}, cluster.warnings);
    list("warmset's pods", {"pods", "--all-namespaces", kDriverObjects}, cluster.driver);
    list("Events", {"events", scope, "--field-selector=reason=VolumeRecovered"},
         cluster.recoveries);
    list("warmset's DaemonSets and Deployment",
         {"daemonsets,deployments", "--all-namespaces", kDriverObjects}, cluster.workloads);
    list("storage classes", {"storageclasses"}, cluster.classes);
    list("leases", {"leases", "--all-namespaces", kControllerLease}, cluster.leases);
    list("storage drivers", {"csidrivers"}, cluster.csi_drivers);
    list("warmset's Events", {"events", "--all-namespaces", "--field-selector=reason=FailedCreate"},
         cluster.refused_pods);
    ProbeWebhook(client, cluster);
  }
  for (std::future<void>& pending : lists) pending.get();
  return cluster;
}

}  // namespace warmset::kubectl
