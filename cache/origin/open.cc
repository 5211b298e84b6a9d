#include "cache/origin/open.h"

#include "base/http.h"
#include "cache/origin/s3.h"

namespace warmset::origin {

absl::StatusOr<std::unique_ptr<Origin>> Open(const SourceUrl& source, const OriginConfig& config,
                                             const Credentials& credentials, Clock& clock) {
  if (!source.IsBucket()) {
    return Error(Code::kInvalidArgument, "there is no kind of origin for {}",
                 QuoteUrl(source.ToString()));
  }
  return OpenS3(source, config, credentials, MakeHttpClient({.ca_bundle = config.ca_bundle}),
                clock);
}

}  // namespace warmset::origin
