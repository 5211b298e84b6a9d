#pragma once

#include "base/clock.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// Like Origin::List, but completes every entry with Origin::WithStoredAttributes, many at a time.
absl::Status ListWithStoredAttributes(Origin& origin, const ListOptions& options,
                                      const PageSink& sink, Clock& clock);

}  // namespace warmset::origin
