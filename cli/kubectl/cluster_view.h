#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/kubectl/client.h"
#include "cli/kubectl/object_views.h"

namespace warmset::kubectl {

// The controller repeats a Warning every 30 minutes for as long as it is true.
inline constexpr absl::Duration kStaleWarning = absl::Minutes(35);

// As much of the cluster as this user can see, at about one moment. No Secret is ever read.
struct ClusterView {
  // The percentage of the claim's dataset that `node` has cached, rounded down. Returns nullopt if
  // the dataset's size or the node's cached bytes are not known.
  std::optional<std::uint64_t> WarmthOf(const ClaimView& claim, const std::string& node) const;
  std::vector<const PodView*> PodsOf(const ClaimView& claim) const;
  const NodeView* FindNode(const std::string& name) const;

  absl::Time now;
  bool all_namespaces = false;
  std::vector<ClaimView> claims;  // Includes the claims of other drivers.

  // Each is unset if it was not asked for, or could not be read.
  std::optional<std::vector<PodView>> pods;
  std::optional<std::vector<NodeView>> nodes;
  std::optional<std::vector<EventView>> warnings;
  std::optional<std::vector<EventView>> recoveries;    // The VolumeRecovered Events.
  std::optional<std::vector<PodView>> driver;          // warmset's own pods.
  std::optional<std::vector<WorkloadView>> workloads;  // What makes those pods.
  std::optional<std::vector<kube::StorageClass>> classes;
  std::optional<std::vector<LeaseView>> leases;  // The controller's leases.
  std::optional<std::vector<CsiDriverView>> csi_drivers;
  // Of all namespaces: why controllers could not create their pods.
  std::optional<std::vector<EventView>> refused_pods;
  std::optional<bool> webhook_answers;

  TextMap unseen;                   // For each kind of object that could not be read, the error.
  std::set<std::string> forbidden;  // The keys of `unseen` that this user may not list.
};

enum class Depth {
  kStatus,  // Claims, pods and nodes.
  kDoctor,  // Every field of ClusterView.
};

// Fails only if the claims cannot be read.
absl::StatusOr<ClusterView> FetchClusterView(const Client& client, Depth depth,
                                             bool all_namespaces);

// The latest Event with this reason that `matches` accepts, or null.
const EventView* LatestEvent(const std::optional<std::vector<EventView>>& events,
                             std::string_view reason,
                             const std::function<bool(const EventView&)>& matches);

// Rounded down, so that 100 means all.
std::uint64_t Percent(std::uint64_t part, std::uint64_t whole);

}  // namespace warmset::kubectl
