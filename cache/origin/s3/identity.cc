#include "cache/origin/s3/identity.h"

#include <cstdlib>
#include <memory>
#include <nlohmann/json.hpp>
#include <pugixml.hpp>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/net/http.h"
#include "base/text.h"
#include "cache/origin/s3/scheme.h"
#include "cache/origin/s3/service.h"
#include "cache/origin/s3/sigv4.h"

namespace warmset::origin {
namespace {

constexpr const char* kWebTokenFile = "AWS_WEB_IDENTITY_TOKEN_FILE";
constexpr const char* kRoleArn = "AWS_ROLE_ARN";
constexpr const char* kAgentUrl = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
constexpr const char* kAgentTokenFile = "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE";

constexpr std::size_t kMaxBytes = 64 << 10;  // Of a token, or of a reply.

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(Trim(value != nullptr ? value : ""));
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadFile(path, kMaxBytes);
  if (!text.ok()) return text.status();
  if (Trim(*text).empty()) return Error(Code::kUnauthenticated, "{} is empty", Quote(path));
  return std::string(Trim(*text));
}

absl::StatusOr<HttpResponse> Send(HttpClient& http, HttpRequest request,
                                  const std::stop_token& stop) {
  request.max_body_bytes = kMaxBytes;
  request.stall_limit = absl::Seconds(10);
  request.stop = stop;
  return http.Send(request);
}

// An issuer's words may repeat the `token` that it was sent.
absl::Status Refusal(int status, std::string_view code, std::string words, std::string_view token) {
  for (std::size_t at = 0; !token.empty() && (at = words.find(token, at)) != std::string::npos;
       at += 3) {
    words.replace(at, token.size(), "***");
  }
  const bool passing =
      status / 100 != 4 || status == 429 || code == "Throttling" || code == "IDPCommunicationError";
  return Error(passing ? Code::kUnavailable : Code::kUnauthenticated, "it answers HTTP {}{}{}",
               status, words.empty() ? "" : ", ", Printable(words.substr(0, 300)));
}

absl::StatusOr<IssuedKeys> CheckKeys(Credentials credentials, const std::string& expiration) {
  absl::Time expires;
  if (credentials.access_key_id.empty() || credentials.secret_access_key.empty() ||
      !absl::ParseTime(absl::RFC3339_full, expiration, &expires, nullptr)) {
    return Error(Code::kUnavailable, "its reply lacks the keys or the time that they expire");
  }
  const absl::Duration lifetime = expires - absl::Now();
  if (lifetime <= absl::ZeroDuration()) {
    return Error(Code::kUnauthenticated, "the keys have expired already; check this node's clock");
  }
  return IssuedKeys{std::move(credentials), lifetime};
}

// One role at one security token service.
struct Role {
  absl::StatusOr<IssuedKeys> AssumeByToken(const std::string& token_file,
                                           const std::stop_token& stop) const {
    ASSIGN_OR_RETURN(const std::string token, ReadToken(token_file));
    return Assume("AssumeRoleWithWebIdentity", "&WebIdentityToken=" + UrlEncode(token), {}, token,
                  stop);
  }

  absl::StatusOr<IssuedKeys> AssumeByKeys(const Credentials& keys,
                                          const std::stop_token& stop) const {
    return Assume("AssumeRole", "", keys, keys.session_token, stop);
  }

  // It asks for no duration, since the default is the one that every role allows.
  absl::StatusOr<IssuedKeys> Assume(const std::string& action, std::string_view more,
                                    const Credentials& signer, std::string_view token,
                                    const std::stop_token& stop) const {
    S3Request request{
        .method = "POST",
        .server = server,
        .path = "/",
        .headers = {{"content-type", "application/x-www-form-urlencoded"}},
        .body = fmt::format("Action={}&Version=2011-06-15&RoleArn={}&RoleSessionName=warmset{}",
                            action, UrlEncode(arn), more),
        .service = "sts"};
    ASSIGN_OR_RETURN(const HttpResponse reply,
                     Send(*http, Sign(std::move(request), signer, region, absl::Now()), stop));
    pugi::xml_document document;
    if (!document.load_buffer(reply.body.data(), reply.body.size())) document.reset();
    if (reply.status != 200) {
      const pugi::xml_node error = document.child("ErrorResponse").child("Error");
      const std::string code = error.child_value("Code");
      return Refusal(reply.status, code,
                     code.empty() ? "" : code + ": " + error.child_value("Message"), token);
    }
    const pugi::xml_node keys = document.first_element_by_path(
        fmt::format("{0}Response/{0}Result/Credentials", action).c_str());
    return CheckKeys({keys.child_value("AccessKeyId"), keys.child_value("SecretAccessKey"),
                      keys.child_value("SessionToken")},
                     keys.child_value("Expiration"));
  }

  std::string Describe() const {
    return fmt::format("for the role {} from {}", Printable(arn), server.ToString());
  }

  std::string arn;
  std::string region;
  HttpEndpoint server;
  std::shared_ptr<HttpClient> http;
};

absl::StatusOr<Role> FindRole(const OriginConfig& config, std::string arn) {
  const auto& settings = config.Get<S3Settings>();
  if (settings.sts_endpoint.empty() && config.prefix.scheme == kOssScheme) {
    return Error(Code::kUnauthenticated,
                 "OSS takes no keys from AWS; use `credentials: {{secret: NAME}}`");
  }
  // The cluster's region is the nearest, and keys from any region are good in all.
  const bool at_aws = settings.sts_endpoint.empty();
  std::string region = at_aws ? Variable("AWS_REGION") : "";
  if (region.empty() && (!at_aws || config.endpoint.empty())) region = settings.region;
  if (region.empty()) region = "us-east-1";
  const absl::StatusOr<HttpEndpoint> server =
      HttpEndpoint::Parse(at_aws ? AwsServer("sts", region).ToString() : settings.sts_endpoint);
  RETURN_IF_ERROR(Annotate(server.status(), "bad stsEndpoint or AWS_REGION"));
  // The CA of a private endpoint does not vouch for AWS.
  const bool system_roots = at_aws && !config.endpoint.empty();
  return Role{
      std::move(arn), std::move(region), *server,
      MakeHttpClient({.ca_bundle = system_roots ? "" : config.ca_bundle, .proxy = config.proxy})};
}

// The node's pod identity agent.
struct Agent {
  absl::StatusOr<IssuedKeys> Ask(const std::stop_token& stop) const {
    HttpRequest request{.url = url};
    std::string token;
    if (!token_file.empty()) {
      ASSIGN_OR_RETURN(token, ReadToken(token_file));
      request.headers.emplace_back("authorization", token);
    }
    ASSIGN_OR_RETURN(const HttpResponse reply, Send(*http, std::move(request), stop));
    if (reply.status / 100 != 2)
      return Refusal(reply.status, "", std::string(Trim(reply.body)), token);
    const auto json = nlohmann::json::parse(reply.body, nullptr, /*allow_exceptions=*/false);
    const auto text = [&](const char* name) {
      const auto it = json.find(name);
      return it != json.end() && it->is_string() ? it->get<std::string>() : "";
    };
    return CheckKeys({text("AccessKeyId"), text("SecretAccessKey"), text("Token")},
                     text("Expiration"));
  }

  std::string url = Variable(kAgentUrl);
  std::string token_file = Variable(kAgentTokenFile);
  std::shared_ptr<HttpClient> http = MakeHttpClient({.direct = true});
};

// With only the codes that KeyIssuer promises: a missing token must not look like a missing object.
absl::StatusOr<IssuedKeys> Explain(absl::StatusOr<IssuedKeys> keys, std::string_view whence) {
  if (keys.ok()) return keys;
  Code code = keys.status().code();
  if (code == Code::kOutOfRange || code == Code::kResourceExhausted) code = Code::kUnavailable;
  if (code != Code::kUnavailable && code != Code::kCancelled) code = Code::kUnauthenticated;
  return Error(code, "cannot get keys {}: {}", whence, Message(keys.status()));
}

}  // namespace

absl::StatusOr<KeyIssuer> OwnIdentity(const OriginConfig& config) {
  if (const std::string token_file = Variable(kWebTokenFile); !token_file.empty()) {
    const std::string arn = config.role_arn.empty() ? Variable(kRoleArn) : config.role_arn;
    if (arn.empty()) {
      return Error(Code::kUnauthenticated, "{} is set, but {} is not", kWebTokenFile, kRoleArn);
    }
    ASSIGN_OR_RETURN(const Role role, FindRole(config, arn));
    return KeyIssuer([role, token_file](const std::stop_token& stop) {
      return Explain(role.AssumeByToken(token_file, stop), role.Describe());
    });
  }
  if (Variable(kAgentUrl).empty()) {
    return Error(Code::kUnauthenticated,
                 "the origin {} is read as the driver, but that has no identity: neither {} nor {} "
                 "is set; give one to the service account warmset-sidecar",
                 config.prefix.ToString(), kWebTokenFile, kAgentUrl);
  }
  KeyIssuer own = [agent = Agent()](const std::stop_token& stop) {
    return Explain(agent.Ask(stop), "from the pod identity agent");
  };
  if (config.role_arn.empty()) return own;
  ASSIGN_OR_RETURN(const Role role, FindRole(config, config.role_arn));
  return KeyIssuer([role, own](const std::stop_token& stop) -> absl::StatusOr<IssuedKeys> {
    ASSIGN_OR_RETURN(const IssuedKeys keys, own(stop));
    return Explain(role.AssumeByKeys(keys.credentials, stop), role.Describe());
  });
}

}  // namespace warmset::origin
