#pragma once

// Parts from which the clouds' CredentialsIssuers are made.

#include <string>
#include <string_view>

#include "base/net/http.h"
#include "base/net/url.h"
#include "cache/origin/credentials_source.h"

namespace warmset::origin {

inline constexpr std::size_t kMaxTokenBytes = 64 << 10;  // Also of a reply that holds one.

// Reads the file at each call, because kubelet replaces it.
TokenSource TokenInFile(const std::string& path);

// Sends a request with the short timeout and the size limit that suit an issuer.
absl::StatusOr<HttpResponse> SendToIssuer(HttpClient& http, HttpRequest request,
                                          const std::stop_token& stop);

HttpRequest FormRequest(std::string url, const Query& form);

// Converts an issuer's error reply to a status. Redacts `secret`, which the issuer's message may
// echo.
absl::Status IssuerError(int http_status, std::string message, std::string_view secret);

// Sends a request for an OAuth 2.0 access token. `secret` is what the request proves itself with.
absl::StatusOr<IssuedCredentials> RequestAccessToken(HttpClient& http, HttpRequest request,
                                                     std::string_view secret,
                                                     const std::stop_token& stop);

// `expiry` is an RFC 3339 time in `reply`, whose Date corrects a wrong clock on this machine.
absl::StatusOr<absl::Duration> LifetimeUntil(const std::string& expiry, const HttpResponse& reply);

// Makes errors begin with "cannot get credentials <from>", and gives them the codes that
// CredentialsIssuer allows. A missing token file must not look like a missing object.
CredentialsIssuer Described(std::string from, CredentialsIssuer issuer);

// For the last step on a host: a machine that has no identity is anonymous. Once `issuer` has
// issued credentials, its refusal is an error.
CredentialsIssuer OrAnonymous(CredentialsIssuer issuer);

// Whether a field of the machine's firmware, such as "sys_vendor", contains `text`. A host asks a
// cloud's metadata server only if it is in that cloud. Elsewhere the address may be anybody's.
bool FirmwareSays(std::string_view field, std::string_view text);

}  // namespace warmset::origin
