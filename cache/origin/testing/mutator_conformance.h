#pragma once

#include "base/config/config.h"
#include "base/config/credentials.h"
#include "base/config/source.h"

namespace warmset::origin {

// Checks what every kind of Mutator must do, in the current Catch2 case. Opens `source` as
// writable. The source must be empty.
void CheckMutatorConformance(const SourceUrl& source, const OriginConfig& config,
                             const Credentials& credentials);

}  // namespace warmset::origin
