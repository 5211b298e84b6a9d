#pragma once

// The driver's own identity at AWS, or at an AWS-compatible server.

#include "base/config/config.h"
#include "cache/origin/temporary_credentials.h"

namespace warmset::origin {

// Returns the issuer for `credentials: ambient` and `{roleArn}`. Uses the environment variables
// that a cluster injects into a pod: those of web identity if they are set, otherwise those of pod
// identity. Tries no other method, and never uses an instance metadata address. Token files are
// reread on each attempt. This call sends no request.
//   Unauthenticated: this process has neither identity.
absl::StatusOr<CredentialsIssuer> OwnIdentity(const OriginConfig& config);

}  // namespace warmset::origin
