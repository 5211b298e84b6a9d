#pragma once

#include "proto/node.pb.h"

namespace warmset::csi {

// Clears the figures that are only for metrics. The controller does not use them, and they change
// with every read.
void ClearMetrics(node::NodeReport& report);

}  // namespace warmset::csi
