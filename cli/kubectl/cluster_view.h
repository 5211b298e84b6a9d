#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/kubectl/client.h"
#include "cli/kubectl/object_views.h"

namespace warmset::kubectl {

// As much of the cluster as this user can see, at about one moment. No Secret is ever read.
struct ClusterView {
  // Percent, rounded down. Nothing if the dataset's size, or that node's part, is not known.
  std::optional<std::uint64_t> WarmthOf(const ClaimView& claim, const std::string& node) const;
  std::vector<const PodView*> PodsOf(const ClaimView& claim) const;
  const NodeView* FindNode(const std::string& name) const;

  absl::Time now;
  bool all_namespaces = false;
  std::vector<ClaimView> claims;  // Other drivers' too.

  // Each is unset if it was not asked for, or could not be read.
  std::optional<std::vector<PodView>> pods;
  std::optional<std::vector<NodeView>> nodes;
  std::optional<std::vector<EventView>> warnings;
  std::optional<std::vector<PodView>> driver;  // warmset's own.
  std::optional<std::vector<kube::StorageClass>> classes;
  std::optional<std::vector<LeaseView>> leases;  // The controller's.

  TextMap unseen;                   // Why, by the name of what could not be read.
  std::set<std::string> forbidden;  // Those of `unseen` that this user may not list.
};

enum class Depth {
  kStatus,  // Claims, pods and nodes.
  kDoctor,  // All of it.
};

// Fails only if the claims cannot be read.
absl::StatusOr<ClusterView> FetchClusterView(const Client& client, Depth depth,
                                             bool all_namespaces);

// Rounded down, so that 100 means all.
std::uint64_t Percent(std::uint64_t part, std::uint64_t whole);

}  // namespace warmset::kubectl
