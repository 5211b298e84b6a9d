#pragma once

// What warmset does to pods and claims as they are written: it steers pods to warm nodes, refuses
// bad annotations, and resets the state of a claim along with a new request.

#include <string>
#include <string_view>

#include "base/status.h"
#include "csi/controller/provision/catalog.h"

namespace warmset::csi {

// From an AdmissionReview to the one that answers it, both as JSON. Safe to call from many threads.
//   InvalidArgument: `review` is not one.
absl::StatusOr<std::string> Admit(kube::Api& api, const Catalog& catalog, std::string_view review);

}  // namespace warmset::csi
