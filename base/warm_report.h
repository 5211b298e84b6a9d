#pragma once

#include "base/reason.h"
#include "proto/node.pb.h"

namespace warmset::node {

// Whether the node has all of its part of the selection. A selection that also names files which do
// not exist is reported as FAILED, but is as good for readers.
inline bool IsComplete(const WarmReport& report) {
  return report.state() == WarmReport::DONE ||
         (report.state() == WarmReport::FAILED && report.reason() == ReasonName(Reason::kNoMatch) &&
          report.bytes() > 0 && report.cached_bytes() + report.bytes_elsewhere() == report.bytes());
}

}  // namespace warmset::node
