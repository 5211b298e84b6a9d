#pragma once

#include <prometheus/metric_family.h>

#include <cstddef>
#include <vector>

#include "proto/node.pb.h"

namespace warmset::sidecar {

// A volume has some 35 series. Beyond this many, volumes are only counted, unmounted ones first.
inline constexpr std::size_t kMaxMeteredVolumes = 256;

// A node's report as the metrics that docs/monitoring.md lists. A label is the name of a claim or a
// disk, or one of a few fixed words: never a file's name, a source or an error's text.
std::vector<prometheus::MetricFamily> ToMetrics(const node::NodeReport& report);

}  // namespace warmset::sidecar
