#pragma once

// The driver's own identity at AWS, or at a server that imitates it.

#include "base/config/config.h"
#include "cache/origin/temporary_credentials.h"

namespace warmset::origin {

// For `credentials: ambient` and `{roleArn}`. It goes by the variables that a cluster gives to a
// pod: those of web identity if they are set, or else those of pod identity. It tries nothing else,
// and knows no metadata address. Token files are read anew each time. Sends nothing yet.
//   Unauthenticated: this process has no such identity.
absl::StatusOr<KeyIssuer> OwnIdentity(const OriginConfig& config);

}  // namespace warmset::origin
