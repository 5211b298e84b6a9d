#pragma once

// Conversions to and from node::Status. They are templates so that base/ does not need protobuf.

#include "base/status.h"
#include "base/text.h"

namespace warmset {

template <typename Proto>
void StatusToProto(const absl::Status& status, Proto& proto) {
  proto.set_code(static_cast<int>(status.code()));
  proto.set_message(Printable(Message(status)));
  proto.set_reason(ReasonName(ReasonOf(status)));
}

template <typename Proto>
absl::Status StatusFromProto(const Proto& proto) {
  return WithReason({static_cast<Code>(proto.code()), proto.message()},
                    ParseReason(proto.reason()));
}

}  // namespace warmset
