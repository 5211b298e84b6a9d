#pragma once

#include "base/clock.h"
#include "base/status.h"
#include "csi/kube/api.h"

namespace warmset::csi {

// Waits until every volume is deleted, so that none is left without a driver to unmount or delete
// it, and until no node has unsent files. Each error lists the objects that remain.
//   FailedPrecondition, at once: some claims exist and are not being deleted.
//   Reason::kUnsentFiles: some nodes still have unsent files after `timeout`.
//   DeadlineExceeded: some claims or volumes are still being deleted after `timeout`.
absl::Status WaitForNoVolumes(kube::Api& api, Clock& clock, absl::Duration timeout);

// Removes warmset's scheduling gate from every pod, and its labels and annotations from every node.
// If an object cannot be changed, continues with the rest and then returns the first error.
absl::Status CleanUpPodsAndNodes(kube::Api& api);

}  // namespace warmset::csi
