#pragma once

#include <cstddef>

#include "base/metrics/series.h"
#include "proto/node.pb.h"

namespace warmset::sidecar {

// Each volume has about 35 series. Volumes beyond this limit are only counted. Unmounted volumes
// are omitted first.
inline constexpr std::size_t kMaxMeteredVolumes = 256;

// Converts a node's report to the metrics that docs/monitoring.md lists. A label value names a
// claim or a disk, or is one of a few fixed words. It is never a file name, a source or an error
// message.
metrics::Families ToMetrics(const node::NodeReport& report);

}  // namespace warmset::sidecar
