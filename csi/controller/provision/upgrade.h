#pragma once

// What the chart does before it upgrades anything.

#include "base/config/config.h"
#include "base/status.h"
#include "csi/kube/api.h"

namespace warmset::csi {

// FailedPrecondition: `config` does not allow a source that a running pod reads, or that has unsent
// files. The nodes could then not serve that volume. The error lists such volumes.
absl::Status CheckSourcesInUse(kube::Api& api, const Config& config);

// Replaces a CSIDriver that does not allow inline volumes, since that field cannot be edited.
absl::Status AllowInlineVolumes(kube::Api& api);

}  // namespace warmset::csi
