#pragma once

#include <memory>

#include "base/clock.h"
#include "base/config/config.h"
#include "base/config/credentials.h"
#include "base/config/source.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// The origin for `source`, of the kind that its scheme names. Sends nothing yet.
absl::StatusOr<std::unique_ptr<Origin>> Open(const SourceUrl& source, const OriginConfig& config,
                                             const Credentials& credentials, Clock& clock);

}  // namespace warmset::origin
