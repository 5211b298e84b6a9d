#pragma once

// Admission of pods and claims. It steers pods to warm nodes, rejects invalid annotations, and
// resets a claim's state in the same write that changes its prewarm request. It also lets a pod in
// a user namespace start on a read-only volume, and lets Helm roll the CSIDriver back.

#include <string>
#include <string_view>

#include "base/metrics/counters.h"
#include "base/status.h"
#include "csi/controller/provision/catalog.h"

namespace warmset::csi {

// Takes an AdmissionReview request and returns the response, both as JSON. Thread-safe.
//   InvalidArgument: `review` is not a valid AdmissionReview.
absl::StatusOr<std::string> Admit(kube::Api& api, const Catalog& catalog, std::string_view review,
                                  metrics::OutcomeCounters* counters = nullptr);

}  // namespace warmset::csi
