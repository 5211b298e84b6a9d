#include "cache/origin/azure/client.h"

#include <algorithm>
#include <map>

#include "absl/strings/escaping.h"
#include "base/net/url.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cache/origin/azure/identity.h"
#include "cache/origin/azure/reply.h"
#include "cache/origin/azure/scheme.h"

namespace warmset::origin {
namespace {

constexpr char kApiVersion[] = "2026-02-06";     // The first with startFrom.
constexpr char kOldApiVersion[] = "2021-12-02";  // For a cloud or an emulator that lags behind.
constexpr char kSasVersion[] = "2020-12-06";

std::string SignWith(const std::string& key_in_base64, const std::string& text) {
  std::string key;
  absl::Base64Unescape(key_in_base64, &key);
  return absl::Base64Escape(HmacSha256(key, text));
}

// As in Azure's own libraries, such a host is an emulator, which has the account in its paths.
bool IsAddressOrLocalName(const std::string& host) {
  return host.find('.') == std::string::npos || IsLocalhostName(host) ||
         host.find_first_not_of("0123456789.") == std::string::npos;
}

}  // namespace

absl::StatusOr<AzureContainer> AzureContainer::Of(const SourceUrl& source,
                                                  const OriginConfig& config,
                                                  const Credentials& credentials) {
  const auto& settings = config.Get<AzureSettings>();
  const std::vector<std::string_view> parts = Split(source.authority, "@");
  AzureContainer container{.account = settings.account, .name = std::string(parts[0])};
  if (parts.size() > 1 && !settings.account.empty() && parts[1] != settings.account) {
    return Error(Code::kPermissionDenied, Reason::kInvalidClaim,
                 "the origin {} is only for the account {}", config.prefix.ToString(),
                 settings.account);
  }
  if (parts.size() > 1) container.account = parts[1];
  if (container.account.empty() && config.writable) {
    // Otherwise a change of credentials would send the unsent files to another account.
    return Error(Code::kInvalidArgument,
                 "{} is writable, so write az://{}@ACCOUNT, or give its origin an `account`",
                 source.ToString(), container.name);
  }
  if (container.account.empty()) container.account = credentials.access_key_id;
  if (container.account.empty()) {
    return Error(Code::kInvalidArgument, Reason::kWrongSecret,
                 "{} has no storage account: write az://{}@ACCOUNT, or give AZURE_STORAGE_ACCOUNT",
                 source.ToString(), container.name);
  }
  container.server = fmt::format("https://{}.blob.{}", container.account, settings.endpoint_suffix);
  if (!config.endpoint.empty()) {
    ASSIGN_OR_RETURN(const HttpEndpoint server, HttpEndpoint::Parse(config.endpoint));
    container.server = server.ToString();
    if (IsAddressOrLocalName(server.host)) container.path = "/" + container.account;
  }
  container.path += "/" + container.name;
  return container;
}

std::string SignWithSharedKey(const Call& call, const std::string& account, const std::string& path,
                              const std::string& key) {
  Headers headers = call.headers;
  const std::uint64_t length = call.body.size() + call.body_bytes;
  if (length > 0) headers["content-length"] = std::to_string(length);
  std::string text = call.method + "\n";
  for (const char* name :
       {"content-encoding", "content-language", "content-length", "content-md5", "content-type",
        "date", "if-modified-since", "if-match", "if-none-match", "if-unmodified-since", "range"}) {
    text += headers[name] + "\n";
  }
  std::map<std::string, std::string> lines;
  for (const auto& [name, value] : call.headers) {
    std::string order = name;  // The service sorts an underscore before the digits.
    std::ranges::replace(order, '_', '!');
    if (name.starts_with("x-ms-")) lines[order] = fmt::format("{}:{}\n", name, Trim(value));
  }
  for (const auto& [order, line] : lines) text += line;
  text += "/" + account + path;
  for (const auto& [name, value] : call.query) text += fmt::format("\n{}:{}", ToLower(name), value);
  return fmt::format("SharedKey {}:{}", account, SignWith(key, text));
}

AzureClient::AzureClient(AzureContainer container, const OriginConfig& config,
                         const Credentials& credentials, std::unique_ptr<HttpClient> http,
                         Clock& clock)
    : container_(std::move(container)),
      http_(std::move(http)),
      credentials_(std::bind_front(ChooseAzureIssuer, config), credentials, clock) {}

std::string AzureClient::PathOf(const std::string& name) const {
  return name.empty() ? container_.path : container_.path + "/" + UrlEncode(name, "/");
}

absl::StatusOr<Credentials> AzureClient::CurrentCredentials(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(Credentials credentials, credentials_.Get(stop));
  const std::string& account = credentials.access_key_id;
  if (account.empty() || account == container_.account) return credentials;
  return Error(Code::kUnauthenticated, Reason::kWrongSecret,
               "the credentials are for the account {}, and the source is in {}", account,
               container_.account);
}

absl::StatusOr<HttpResponse> AzureClient::SendAs(const Credentials& credentials, Call& call) {
  call.headers["x-ms-version"] = old_version_ ? kOldApiVersion : kApiVersion;
  call.headers["x-ms-date"] = FormatHttpDate(server_clock_.Now());
  const std::string path = PathOf(call.name);
  std::string query = EncodeQuery(call.query);
  if (!credentials.secret_access_key.empty()) {
    call.headers["authorization"] =
        SignWithSharedKey(call, container_.account, path, credentials.secret_access_key);
  } else if (!credentials.session_token.empty()) {
    query += (query.empty() ? "" : "&") + credentials.session_token;
  } else if (!credentials.access_token.empty()) {
    call.headers["authorization"] = "Bearer " + credentials.access_token;
  }
  return http_->Send(
      call.Complete({.method = call.method,
                     .url = container_.server + path + (query.empty() ? "" : "?") + query,
                     .headers = {call.headers.begin(), call.headers.end()},
                     .body = call.body}));
}

absl::StatusOr<HttpResponse> AzureClient::Send(Call call) {
  ASSIGN_OR_RETURN(const Credentials credentials, CurrentCredentials(call.stop));
  const absl::Time now = server_clock_.Now();
  ASSIGN_OR_RETURN(HttpResponse reply, SendAs(credentials, call));
  if (reply.status == 403 && server_clock_.Correct(reply, now)) {
    ASSIGN_OR_RETURN(reply, SendAs(credentials, call));
  }
  if (call.headers["x-ms-version"] == kApiVersion && RefusesApiVersion(reply)) {
    old_version_ = true;
    ASSIGN_OR_RETURN(reply, SendAs(credentials, call));
  }
  if (reply.status / 100 == 2) return reply;
  const bool anonymous =
      !call.headers.contains("authorization") && credentials.session_token.empty();
  return credentials_.OnError(StatusOfAzureReply(reply, call, container_, anonymous), credentials);
}

absl::StatusOr<Headers> AzureClient::CopySource(const std::string& name,
                                                const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Credentials credentials, CurrentCredentials(stop));
  std::string sas = credentials.session_token;
  if (!credentials.secret_access_key.empty()) {
    // A shared key does not authorize the source, so make a SAS that reads only this blob.
    const std::string expiry = absl::FormatTime(
        "%Y-%m-%dT%H:%M:%SZ", server_clock_.Now() + absl::Hours(1), absl::UTCTimeZone());
    const std::string text =
        fmt::format("r\n\n{}\n/blob/{}/{}/{}\n\n\n\n{}\nb\n\n\n\n\n\n\n", expiry,
                    container_.account, container_.name, name, kSasVersion);
    sas = EncodeQuery({{"sp", "r"},
                       {"se", expiry},
                       {"sv", kSasVersion},
                       {"sr", "b"},
                       {"sig", SignWith(credentials.secret_access_key, text)}});
  }
  Headers headers = {
      {"x-ms-copy-source", container_.server + PathOf(name) + (sas.empty() ? "" : "?") + sas}};
  if (!credentials.access_token.empty())
    headers["x-ms-copy-source-authorization"] = "Bearer " + credentials.access_token;
  return headers;
}

}  // namespace warmset::origin
