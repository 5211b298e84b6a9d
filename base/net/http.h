#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "base/net/address_cache.h"
#include "base/status.h"

namespace warmset {

// By lower-case name.
using Headers = std::map<std::string, std::string>;

struct HttpResponse {
  // Empty if there is none. `name` is in lower case.
  std::string_view Header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }

  int status = 0;
  Headers headers;
  std::string body;  // Empty if it went to `on_body`.
};

struct HttpRequest {
  std::string method = "GET";
  std::string url;  // Already percent-encoded. Sent verbatim, including any "/../".
  std::vector<std::pair<std::string, std::string>> headers;
  std::string body;

  // If set, supplies the request body instead of `body`: fills `piece` with the bytes at `offset`.
  // The body has `body_bytes` in total. An error aborts the transfer, and Send returns it.
  std::function<absl::Status(std::uint64_t offset, std::span<char> piece)> read_body;
  std::uint64_t body_bytes = 0;
  // Whether such a body is sent again if a reused connection closes before any reply. The server
  // may have acted on the first copy.
  bool may_resend = true;

  // If set, receives the body of a 2xx reply piece by piece, along with the status and headers. An
  // error aborts the transfer, and Send returns it.
  std::function<absl::Status(const HttpResponse& head, std::string_view piece)> on_body;
  std::size_t max_body_bytes = 16 << 20;  // For a body that is buffered in HttpResponse.

  absl::Duration stall_limit = absl::Seconds(20);  // Timeout while no byte is transferred.
  std::stop_token stop;
};

// Safe to call from many threads and fibers. Redirects are never followed. An address that does not
// answer within about 7 s is skipped for the host's next one.
class HttpClient {
 public:
  virtual ~HttpClient() = default;

  // Sends the request once, with no retries. A reply with any HTTP status counts as success.
  //   Unavailable: no connection, or it broke or stalled.
  //   Unauthenticated: the server's certificate is not trusted.  Cancelled: `stop`.
  //   OutOfRange: the body is larger than `max_body_bytes`.
  //   InvalidArgument: the URL is bad, or a header has a line break in it.
  // An error names the server, but never the path or the query.
  virtual absl::StatusOr<HttpResponse> Send(const HttpRequest& request) = 0;
};

struct HttpOptions {
  std::string ca_bundle;  // PEM text; empty for the system's roots.
  // "http://proxy.corp:3128", for every request. If empty, https_proxy, http_proxy and no_proxy
  // apply, except to loopback.
  std::string proxy;
  bool direct = false;  // No proxy at all, whatever is set.
  Resolver resolver = ResolveHost;
};

// A client on libcurl that keeps its connections alive between requests.
std::unique_ptr<HttpClient> MakeHttpClient(const HttpOptions& options);

// InvalidArgument unless `pem` has at least one certificate, and no damaged ones.
absl::Status CheckCaBundle(std::string_view pem);

// As in Date and Last-Modified: "Fri, 24 May 2013 00:00:00 GMT".
std::string FormatHttpDate(absl::Time time);
std::optional<absl::Time> ParseHttpDate(std::string_view text);

}  // namespace warmset
