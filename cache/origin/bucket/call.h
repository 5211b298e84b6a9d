#pragma once

#include <openssl/evp.h>

#include <string>

#include "base/net/http.h"
#include "base/net/url.h"
#include "cache/origin/mutator.h"

namespace warmset::origin {

// The server sends nothing while it copies an object or assembles one from parts.
inline constexpr absl::Duration kServerSideTimeout = absl::Minutes(3);

// A request to a bucket, or with a name to an object, before it is addressed and signed. See
// HttpRequest for the fields.
struct Call {
  // Adds the streamed bodies and the limits to `request`, which has the rest.
  HttpRequest Complete(HttpRequest request) const;

  // The raw digest of the body, whether that is in memory or streamed.
  absl::StatusOr<std::string> DigestOfBody(const EVP_MD* algorithm) const;

  bool is_write() const { return method != "GET" && method != "HEAD"; }

  std::string method = "GET";
  std::string name;
  Query query;
  Headers headers;
  std::string body;
  decltype(HttpRequest::read_body) read_body;
  decltype(HttpRequest::read_body) peek_body;  // If set, DigestOfBody reads through it instead.
  std::uint64_t body_bytes = 0;
  bool may_resend = true;
  decltype(HttpRequest::on_body) on_body;
  absl::Duration stall_limit = HttpRequest().stall_limit;
  std::stop_token stop;
};

// Makes a range of the staged file the call's body. `upload` must outlive the result.
Call WithBody(Call call, const Upload& upload, std::uint64_t offset, std::uint64_t size);

}  // namespace warmset::origin
