#include "base/net/url.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "absl/strings/ascii.h"
#include "base/text.h"

namespace warmset {
namespace {

// Returns the scheme and authority of `url`.
std::string_view ServerPart(std::string_view url) {
  const std::size_t scheme_end = url.find("://");
  if (scheme_end == std::string_view::npos) return url;
  return url.substr(0, url.find_first_of("/?#", scheme_end + 3));
}

}  // namespace

absl::StatusOr<HttpEndpoint> HttpEndpoint::Parse(std::string_view text) {
  std::string lower = ToLower(text);
  while (lower.ends_with('/')) lower.pop_back();
  if (lower.find('@') != std::string::npos) {
    return Error(Code::kInvalidArgument, "credentials do not belong in a URL");
  }
  if (!lower.starts_with("http://") && !lower.starts_with("https://")) {
    return Error(Code::kInvalidArgument, "it must be http:// or https:// and a host");
  }
  if (ServerPart(lower) != lower) {
    return Error(Code::kInvalidArgument, "it must end after the host and port, with no path");
  }
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  if (!std::ranges::all_of(lower, absl::ascii_isgraph) ||
      curl_url_set(url.get(), CURLUPART_URL, lower.c_str(), 0) != CURLUE_OK) {
    return Error(Code::kInvalidArgument, "its host or port is not valid");
  }
  const auto get = [&](CURLUPart part) {
    char* value = nullptr;
    curl_url_get(url.get(), part, &value, CURLU_NO_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owned(value, curl_free);
    return std::string(value != nullptr ? value : "");
  };
  return HttpEndpoint{get(CURLUPART_SCHEME), get(CURLUPART_HOST), get(CURLUPART_PORT)};
}

absl::StatusOr<HttpEndpoint> HttpEndpoint::OfUrl(std::string_view url) {
  return Parse(ServerPart(url));
}

absl::StatusOr<HttpEndpoint> HttpEndpoint::ParseWithPath(std::string_view text) {
  ASSIGN_OR_RETURN(HttpEndpoint endpoint, OfUrl(text));
  endpoint.path = text.substr(ServerPart(text).size());
  while (endpoint.path.ends_with('/')) endpoint.path.pop_back();
  if (UrlEncode(endpoint.path, "/%") == endpoint.path) return endpoint;
  return Error(Code::kInvalidArgument, "it has a query, or a character that is not encoded");
}

std::string UrlEncode(std::string_view text, std::string_view keep) {
  std::string encoded;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.' || c == '~' ||
        keep.find(c) != std::string_view::npos) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

std::optional<std::string> UrlDecode(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      decoded += text[i] == '+' ? ' ' : text[i];
      continue;
    }
    const auto byte = ParseNumber<std::uint8_t>(text.substr(i + 1, 2), 16);
    i += 2;
    if (!byte || i >= text.size()) return std::nullopt;
    decoded += static_cast<char>(*byte);
  }
  return decoded;
}

std::string EncodeQuery(const Query& query) {
  std::string text;
  for (const auto& [name, value] : query) {
    text += fmt::format("{}{}={}", text.empty() ? "" : "&", name, UrlEncode(value));
  }
  return text;
}

}  // namespace warmset
