#pragma once

#include <memory>

#include "base/clock.h"
#include "base/config/config.h"
#include "base/net/http.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// Opens a bucket at AWS, at OSS, or at any S3-compatible server. An object's version is its ETag.
// If `config` selects the driver's own identity, `credentials` are never used. `clock` times the
// retries of a listing and the renewal of credentials, and must outlive the origin.
absl::StatusOr<std::unique_ptr<Origin>> OpenS3(const SourceUrl& source, const OriginConfig& config,
                                               const Credentials& credentials,
                                               std::unique_ptr<HttpClient> http, Clock& clock);

}  // namespace warmset::origin
