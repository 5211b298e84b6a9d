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

// Converts an issuer's error reply to a status. Redacts `token`, which the issuer's message may
// echo.
absl::Status IssuerError(int status, std::string_view code, std::string message,
                         std::string_view token) {
  for (std::size_t at = 0; !token.empty() && (at = message.find(token, at)) != std::string::npos;
       at += 3) {
    message.replace(at, token.size(), "***");
  }
  const bool transient =
      status / 100 != 4 || status == 429 || code == "Throttling" || code == "IDPCommunicationError";
  return Error(transient ? Code::kUnavailable : Code::kUnauthenticated, "it returned HTTP {}{}{}",
               status, message.empty() ? "" : ", ", Printable(message.substr(0, 300)));
}

absl::StatusOr<IssuedCredentials> ValidateCredentials(Credentials credentials,
                                                      const std::string& expiration) {
  absl::Time expires;
  if (credentials.access_key_id.empty() || credentials.secret_access_key.empty() ||
      !absl::ParseTime(absl::RFC3339_full, expiration, &expires, nullptr)) {
    return Error(Code::kUnavailable, "its reply lacks the credentials or their expiry time");
  }
  const absl::Duration lifetime = expires - absl::Now();
  if (lifetime <= absl::ZeroDuration()) {
    return Error(Code::kUnauthenticated,
                 "the credentials have already expired; check this node's clock");
  }
  return IssuedCredentials{std::move(credentials), lifetime};
}

// One role at one security token service.
struct Role {
  absl::StatusOr<IssuedCredentials> AssumeByToken(const std::string& token_file,
                                                  const std::stop_token& stop) const {
    ASSIGN_OR_RETURN(const std::string token, ReadToken(token_file));
    return Assume("AssumeRoleWithWebIdentity", "&WebIdentityToken=" + UrlEncode(token), {}, token,
                  stop);
  }

  absl::StatusOr<IssuedCredentials> AssumeByCredentials(const Credentials& credentials,
                                                        const std::stop_token& stop) const {
    return Assume("AssumeRole", "", credentials, credentials.session_token, stop);
  }

  // Requests no duration, because every role allows the default.
  absl::StatusOr<IssuedCredentials> Assume(const std::string& action,
                                           std::string_view extra_parameters,
                                           const Credentials& signer, std::string_view token,
                                           const std::stop_token& stop) const {
    S3Request request{
        .method = "POST",
        .server = server,
        .path = "/",
        .headers = {{"content-type", "application/x-www-form-urlencoded"}},
        .body = fmt::format("Action={}&Version=2011-06-15&RoleArn={}&RoleSessionName=warmset{}",
                            action, UrlEncode(arn), extra_parameters),
        .service = "sts"};
    ASSIGN_OR_RETURN(const HttpResponse reply,
                     Send(*http, Sign(std::move(request), signer, region, absl::Now()), stop));
    pugi::xml_document document;
    if (!document.load_buffer(reply.body.data(), reply.body.size())) document.reset();
    if (reply.status != 200) {
      const pugi::xml_node error = document.child("ErrorResponse").child("Error");
      const std::string code = error.child_value("Code");
      return IssuerError(reply.status, code,
                         code.empty() ? "" : code + ": " + error.child_value("Message"), token);
    }
    const pugi::xml_node issued = document.first_element_by_path(
        fmt::format("{0}Response/{0}Result/Credentials", action).c_str());
    return ValidateCredentials(
        {issued.child_value("AccessKeyId"), issued.child_value("SecretAccessKey"),
         issued.child_value("SessionToken")},
        issued.child_value("Expiration"));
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
    return Error(
        Code::kUnauthenticated,
        "OSS does not accept credentials issued by AWS; use `credentials: {{secret: NAME}}`");
  }
  // Prefer the cluster's region, which is the nearest. Credentials from any region are valid in
  // all.
  const bool at_aws = settings.sts_endpoint.empty();
  std::string region = at_aws ? Variable("AWS_REGION") : "";
  if (region.empty() && (!at_aws || config.endpoint.empty())) region = settings.region;
  if (region.empty()) region = "us-east-1";
  const absl::StatusOr<HttpEndpoint> server =
      HttpEndpoint::Parse(at_aws ? AwsServer("sts", region).ToString() : settings.sts_endpoint);
  RETURN_IF_ERROR(Annotate(server.status(), "bad stsEndpoint or AWS_REGION"));
  // The CA bundle of a private endpoint cannot verify AWS's certificates.
  const bool system_roots = at_aws && !config.endpoint.empty();
  return Role{
      std::move(arn), std::move(region), *server,
      MakeHttpClient({.ca_bundle = system_roots ? "" : config.ca_bundle, .proxy = config.proxy})};
}

// The node's pod identity agent.
struct Agent {
  absl::StatusOr<IssuedCredentials> Fetch(const std::stop_token& stop) const {
    HttpRequest request{.url = url};
    std::string token;
    if (!token_file.empty()) {
      ASSIGN_OR_RETURN(token, ReadToken(token_file));
      request.headers.emplace_back("authorization", token);
    }
    ASSIGN_OR_RETURN(const HttpResponse reply, Send(*http, std::move(request), stop));
    if (reply.status / 100 != 2)
      return IssuerError(reply.status, "", std::string(Trim(reply.body)), token);
    const auto json = nlohmann::json::parse(reply.body, nullptr, /*allow_exceptions=*/false);
    const auto text = [&](const char* name) {
      const auto it = json.find(name);
      return it != json.end() && it->is_string() ? it->get<std::string>() : "";
    };
    return ValidateCredentials({text("AccessKeyId"), text("SecretAccessKey"), text("Token")},
                               text("Expiration"));
  }

  std::string url = Variable(kAgentUrl);
  std::string token_file = Variable(kAgentTokenFile);
  std::shared_ptr<HttpClient> http = MakeHttpClient({.direct = true});
};

// Adds context to an error, and maps it to the codes that CredentialsIssuer allows. A missing token
// file must not look like a missing object.
absl::StatusOr<IssuedCredentials> AsIssuerResult(absl::StatusOr<IssuedCredentials> issued,
                                                 std::string_view from) {
  if (issued.ok()) return issued;
  Code code = issued.status().code();
  if (code == Code::kOutOfRange || code == Code::kResourceExhausted) code = Code::kUnavailable;
  if (code != Code::kUnavailable && code != Code::kCancelled) code = Code::kUnauthenticated;
  return Error(code, "cannot get credentials {}: {}", from, Message(issued.status()));
}

}  // namespace

absl::StatusOr<CredentialsIssuer> OwnIdentity(const OriginConfig& config) {
  if (const std::string token_file = Variable(kWebTokenFile); !token_file.empty()) {
    const std::string arn = config.role_arn.empty() ? Variable(kRoleArn) : config.role_arn;
    if (arn.empty()) {
      return Error(Code::kUnauthenticated, "{} is set, but {} is not", kWebTokenFile, kRoleArn);
    }
    ASSIGN_OR_RETURN(const Role role, FindRole(config, arn));
    return CredentialsIssuer([role, token_file](const std::stop_token& stop) {
      return AsIssuerResult(role.AssumeByToken(token_file, stop), role.Describe());
    });
  }
  if (Variable(kAgentUrl).empty()) {
    return Error(
        Code::kUnauthenticated,
        "the origin {} uses the driver's own identity, but the driver has none: neither {} nor {} "
        "is set; give one to the service account warmset-sidecar",
        config.prefix.ToString(), kWebTokenFile, kAgentUrl);
  }
  CredentialsIssuer own = [agent = Agent()](const std::stop_token& stop) {
    return AsIssuerResult(agent.Fetch(stop), "from the pod identity agent");
  };
  if (config.role_arn.empty()) return own;
  ASSIGN_OR_RETURN(const Role role, FindRole(config, config.role_arn));
  return CredentialsIssuer(
      [role, own](const std::stop_token& stop) -> absl::StatusOr<IssuedCredentials> {
        ASSIGN_OR_RETURN(const IssuedCredentials issued, own(stop));
        return AsIssuerResult(role.AssumeByCredentials(issued.credentials, stop), role.Describe());
      });
}

}  // namespace warmset::origin
