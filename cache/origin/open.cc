#include "cache/origin/open.h"

#include "base/net/http.h"
#include "cache/origin/hdfs/origin.h"
#include "cache/origin/posix/origin.h"
#include "cache/origin/s3/origin.h"

namespace warmset::origin {

absl::StatusOr<std::unique_ptr<Origin>> Open(const SourceUrl& source, const OriginConfig& config,
                                             const Credentials& credentials, Clock& clock) {
  if (source.scheme == "file") return OpenPosix(source, config, clock);
  const HttpOptions http = {.ca_bundle = config.ca_bundle, .proxy = config.proxy};
  if (source.IsBucket()) return OpenS3(source, config, credentials, MakeHttpClient(http), clock);
  if (source.scheme == "hdfs") {
    return OpenHdfs(source, config, credentials, MakeHttpClient(http), clock);
  }
  return Error(Code::kInvalidArgument, "there is no kind of origin for {}",
               QuoteUrl(source.ToString()));
}

}  // namespace warmset::origin
