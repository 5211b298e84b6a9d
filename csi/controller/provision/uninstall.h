#pragma once

#include "base/clock.h"
#include "base/status.h"
#include "csi/kube/api.h"

namespace warmset::csi {

// Returns once every volume is gone, so that none is left with no driver to unmount or delete it.
//   FailedPrecondition, at once: claims still exist.  DeadlineExceeded: some are slow to go.
// Both name them.
absl::Status WaitForNoVolumes(kube::Api& api, Clock& clock, absl::Duration limit);

// Takes warmset's gate off every pod, and its labels and annotations off every node. It goes on
// past an object that cannot be changed, and then fails with the first such.
absl::Status RemoveMarks(kube::Api& api);

}  // namespace warmset::csi
