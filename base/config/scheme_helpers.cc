#include "base/config/scheme_helpers.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "base/config/names.h"
#include "base/config/units.h"
#include "base/config/yaml_field.h"
#include "base/files.h"
#include "base/net/http.h"
#include "base/net/url.h"
#include "base/text.h"

namespace warmset {
namespace {

absl::StatusOr<std::string> ParseSecretName(std::string_view text) {
  RETURN_IF_ERROR(CheckSecretName(text));
  return std::string(text);
}

absl::StatusOr<std::string> ParseRoleArn(std::string_view text) {
  if (text.starts_with("arn:") && Printable(text) == text) return std::string(text);
  return Invalid("it must be an ARN, such as arn:aws:iam::123456789012:role/reader");
}

absl::StatusOr<OriginConfig::CredentialsMode> ParseCredentialsMode(std::string_view text) {
  if (ToLower(text) == "claim") return OriginConfig::CredentialsMode::kClaim;
  if (ToLower(text) == "ambient") return OriginConfig::CredentialsMode::kAmbient;
  return Invalid("it must be claim, ambient, {secret: NAME} or {roleArn: ARN}");
}

// A secret may have been pasted here, so no error contains the value.
absl::Status SetCredentials(const yaml::Field& field, OriginConfig& origin) {
  using enum OriginConfig::CredentialsMode;
  if (field.is_map()) {
    ASSIGN_OR_RETURN(const yaml::Field::Map fields, field.AsMap({}, {"secret", "roleArn"}));
    if (fields.size() != 1) return field.Fail("it must have either secret or roleArn");
    RETURN_IF_ERROR(Take(fields, "secret", ParseSecretName, origin.secret));
    RETURN_IF_ERROR(Take(fields, "roleArn", ParseRoleArn, origin.role_arn));
    origin.credentials_mode = origin.secret.empty() ? kRole : kSecret;
  } else {
    ASSIGN_OR_RETURN(origin.credentials_mode, field.As(ParseCredentialsMode));
  }
  return absl::OkStatus();
}

absl::Status SetCredentialsWithoutRoles(const yaml::Field& field, OriginConfig& origin) {
  RETURN_IF_ERROR(SetCredentials(field, origin));
  if (origin.role_arn.empty()) return absl::OkStatus();
  return field.Fail("roleArn is for AWS; here it must be claim, ambient or {secret: NAME}");
}

absl::Status SetCredentialsFromSecrets(const yaml::Field& field, OriginConfig& origin) {
  using enum OriginConfig::CredentialsMode;
  RETURN_IF_ERROR(SetCredentials(field, origin));
  if (origin.credentials_mode == kClaim || origin.credentials_mode == kSecret)
    return absl::OkStatus();
  return field.Fail(
      fmt::format("for {}:// it must be claim or {{secret: NAME}}", origin.prefix.scheme));
}

absl::Status SetWritable(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseBool, origin.writable);
}

absl::Status SetCaBundle(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseCaBundle, origin.ca_bundle);
}

absl::Status SetProxy(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseEndpoint, origin.proxy);
}

absl::Status SetEndpoint(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseEndpoint, origin.endpoint);
}

}  // namespace

absl::Status CheckNoCredentials(const SourceUrl& url, bool may_have_port) {
  // A secret key may hold a slash, which puts the @ in what looks like the path.
  if (url.authority.find_first_of(may_have_port ? "@" : ":@") != std::string::npos &&
      (url.authority + url.path).find('@') != std::string::npos) {
    return Invalid("credentials do not belong in a URL; put them in a Secret or in variables");
  }
  return absl::OkStatus();
}

// More permissive than AWS's current naming rules, which old buckets and other servers do not
// follow.
absl::Status CheckBucketUrl(const SourceUrl& url) {
  RETURN_IF_ERROR(CheckNoCredentials(url, /*may_have_port=*/false));
  const std::string& bucket = url.authority;
  if (bucket.empty()) return Invalid("it names no bucket");
  const bool plain = std::ranges::all_of(
      bucket, [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_'; });
  if (!plain || !absl::ascii_isalnum(bucket[0]) || bucket.size() > kMaxAuthorityBytes) {
    return Invalid("a bucket's name is up to 255 letters, digits, dots, dashes and underscores");
  }
  return absl::OkStatus();
}

// These are constexpr so that a registration can use them before main begins.
constexpr Setting kWritableSetting = {"writable", SetWritable};
constexpr Setting kCredentialsSetting = {"credentials", SetCredentials};
constexpr Setting kCredentialsWithoutRolesSetting = {"credentials", SetCredentialsWithoutRoles};
constexpr Setting kCredentialsFromSecretsSetting = {"credentials", SetCredentialsFromSecrets};
constexpr Setting kCaBundleSetting = {"caBundle", SetCaBundle};
constexpr Setting kProxySetting = {"proxy", SetProxy};
constexpr Setting kEndpointSetting = {"endpoint", SetEndpoint};

absl::StatusOr<std::string> ParseEndpoint(std::string_view text) {
  const absl::StatusOr<HttpEndpoint> server = HttpEndpoint::Parse(text);
  if (!server.ok()) return Annotate(server.status(), "bad endpoint {}", QuoteUrl(text));
  return server->ToString();
}

absl::StatusOr<std::string> ParseEndpointWithPath(std::string_view text) {
  const absl::StatusOr<HttpEndpoint> server = HttpEndpoint::ParseWithPath(text);
  if (!server.ok()) return Annotate(server.status(), "bad endpoint {}", QuoteUrl(text));
  return server->ToString();
}

absl::StatusOr<std::string> ParseCaBundle(std::string_view text) {
  if (text.find("-----BEGIN") != std::string_view::npos ||
      text.find('\n') != std::string_view::npos) {
    RETURN_IF_ERROR(CheckCaBundle(text));
    return std::string(text) + "\n";
  }
  if (text.size() > 255) return Invalid("it is neither PEM text nor a path; is it in base64?");
  absl::StatusOr<std::string> pem = ReadFile(std::string(text), 16 * kMiB);
  if (!pem.ok()) return Invalid(Printable(Message(pem.status())));
  RETURN_IF_ERROR(Annotate(CheckCaBundle(*pem), "{}", Quote(text)));
  return pem;
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(Trim(value != nullptr ? value : ""));
}

absl::Status TakeVariable(std::initializer_list<const char*> names,
                          absl::StatusOr<std::string> (*parse)(std::string_view),
                          std::string& target) {
  for (const char* name : names) {
    const std::string value = Variable(name);
    if (value.empty()) continue;
    const absl::StatusOr<std::string> parsed = parse(value);
    if (parsed.ok()) target = *parsed;
    return Annotate(parsed.status(), "{}", name);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> SecretValue(const SecretData& data, const char* key, bool required) {
  const auto it = data.find(key);
  const std::string_view value = it == data.end() ? "" : Trim(it->second);
  if (value.empty() && required) {
    return Error(Code::kInvalidArgument, "{} is {}", key, it == data.end() ? "missing" : "empty");
  }
  if (!std::ranges::all_of(value, absl::ascii_isprint)) {
    return Error(Code::kInvalidArgument, "{} has a line break or another unusable character", key);
  }
  return std::string(value);
}

absl::StatusOr<Credentials> CredentialsFromVariables(
    std::initializer_list<const char*> names,
    absl::StatusOr<Credentials> (*from_secret)(const SecretData&), Credentials otherwise) {
  SecretData data;
  for (const char* name : names) {
    if (!Variable(name).empty()) data[name] = Variable(name);
  }
  if (data.empty()) return otherwise;
  return from_secret(data);
}

}  // namespace warmset
