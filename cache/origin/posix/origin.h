#pragma once

#include <memory>

#include "base/clock.h"
#include "base/config/config.h"
#include "base/config/source.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// A directory or a file on a mounted file system. Touches nothing yet.
//
// A share that is hung or not mounted gives Unavailable, and holds up no caller for long.
absl::StatusOr<std::unique_ptr<Origin>> OpenPosix(const SourceUrl& source,
                                                  const OriginConfig& config, Clock& clock);

}  // namespace warmset::origin
