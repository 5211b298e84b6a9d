#pragma once

#include "base/metrics/counters.h"
#include "csi/controller/placement/node_state_table.h"
#include "csi/controller/provision/catalog.h"

namespace warmset::csi {

struct ControllerParts {
  const kube::Api& api;
  const Catalog& catalog;
  const NodeStateTable& node_states;
  const metrics::OutcomeCounters& admissions;
  bool leads = false;
};

// The controller's metrics that docs/monitoring.md lists. Only the leader has those of the cluster.
metrics::Families ControllerMetrics(const ControllerParts& parts);

}  // namespace warmset::csi
