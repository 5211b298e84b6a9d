#pragma once

#include <memory>

#include "base/clock.h"
#include "base/config/config.h"
#include "base/net/http.h"
#include "cache/origin/origin.h"

namespace warmset::origin {

// Opens a directory or a file in HDFS, over WebHDFS. A file's version consists of its id, length
// and modification time. `clock` times the retries of a listing, and must outlive the origin.
absl::StatusOr<std::unique_ptr<Origin>> OpenHdfs(const SourceUrl& source,
                                                 const OriginConfig& config,
                                                 const Credentials& credentials,
                                                 std::unique_ptr<HttpClient> http, Clock& clock);

}  // namespace warmset::origin
