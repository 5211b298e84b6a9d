#pragma once

// AWS Signature Version 4, as S3 requires it. libcurl has a signer, but before 8.14 it encodes
// paths and queries incorrectly.

#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "base/config/credentials.h"
#include "base/net/http.h"
#include "base/net/url.h"

namespace warmset::origin {

// Nothing in here is percent-encoded yet.
struct S3Request {
  std::string method = "GET";
  HttpEndpoint server;
  std::string path;
  Query query;
  Headers headers;  // All of them are signed.
  std::string body;
  std::string_view service = "s3";
  std::string body_hash;  // If set, the hash of a body that is sent separately.
};

// Returns the request to send. With anonymous credentials it is encoded but not signed.
HttpRequest Sign(S3Request request, const Credentials& credentials, std::string_view region,
                 absl::Time now);

}  // namespace warmset::origin
