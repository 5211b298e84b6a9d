#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"

namespace warmset {

// A server's address in a normal form, in lower case and without a default port.
struct HttpEndpoint {
  std::string scheme;  // "http" or "https"
  std::string host;    // An IPv6 address is in brackets.
  std::string port;
  std::string path;  // Only from ParseWithPath: "" or "/gateway/default".

  // Parses a URL such as "https://minio.corp:9000", with no path except "/". An error is
  // InvalidArgument, and does not contain `text`.
  static absl::StatusOr<HttpEndpoint> Parse(std::string_view text);
  // Like Parse, for a service that a gateway may serve below a path.
  static absl::StatusOr<HttpEndpoint> ParseWithPath(std::string_view text);
  // The server of any URL.
  static absl::StatusOr<HttpEndpoint> OfUrl(std::string_view url);

  std::string Authority() const { return port.empty() ? host : host + ":" + port; }
  std::string ToString() const { return scheme + "://" + Authority() + path; }
};

// Percent-encodes all but letters, digits, "-_.~" and the characters in `keep`.
std::string UrlEncode(std::string_view text, std::string_view keep = "");

// As in HTML form encoding, a plus is a space. Returns nullopt for a bad escape.
std::optional<std::string> UrlDecode(std::string_view text);

// "a=1&b=x%20y", for a URL's query or a form. The names must need no encoding.
using Query = std::map<std::string, std::string>;
std::string EncodeQuery(const Query& query);

}  // namespace warmset
