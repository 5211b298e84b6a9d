#include "csi/controller/metrics.h"

#include <algorithm>

#include "csi/kube/state.h"

namespace warmset::csi {

metrics::Families ControllerMetrics(const ControllerParts& parts) {
  metrics::Families families;
  const metrics::Series series(families);
  series.Gauge("controller_leader", parts.leads, "1 if this replica is the leader.");
  series.Counter("controller_throttled_requests_total", parts.api.throttled_requests(),
                 "Requests that the API server asked to repeat later.");
  parts.admissions.AddTo(series, "controller_admissions_total",
                         "Objects that the webhook has seen.");
  if (!parts.leads) return families;

  const auto nodes = parts.node_states.Read();
  const auto disconnected = std::ranges::count_if(
      nodes, [](const auto& node) { return node.second.disconnected_since.has_value(); });
  for (const auto& [state, count] : {std::pair("reporting", std::ssize(nodes) - disconnected),
                                     std::pair("disconnected", disconnected)}) {
    series.With("state", state).Gauge("controller_nodes", count, "Nodes that the leader knows.");
  }

  std::map<std::string, int> claims;
  for (const kube::Claim& claim : parts.catalog.Claims())
    ++claims[kube::ValueIn(claim.status, "state")];
  for (const std::string_view name : kube::kStateNames) {
    const std::string state(name);
    series.With("state", state).Gauge("controller_claims", claims[state], "Claims in each state.");
  }
  return families;
}

}  // namespace warmset::csi
