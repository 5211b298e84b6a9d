#pragma once

#include <memory>

#include "base/clock.h"
#include "base/config/config.h"
#include "base/config/source.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// Opens a directory or a file on a mounted file system. Makes no system call on it yet.
//
// If the share is hung or not mounted, calls fail with Unavailable and do not block for long.
absl::StatusOr<std::unique_ptr<Origin>> OpenPosix(const SourceUrl& source,
                                                  const OriginConfig& config, Clock& clock);

}  // namespace warmset::origin
