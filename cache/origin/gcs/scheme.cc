#include "cache/origin/gcs/scheme.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/config/scheme.h"
#include "base/config/scheme_helpers.h"
#include "base/config/units.h"
#include "base/config/yaml_field.h"
#include "base/json_fields.h"
#include "base/text.h"

namespace warmset::origin {
namespace {

constexpr const char* kGoogleKey = "GOOGLE_APPLICATION_CREDENTIALS_JSON";

constexpr std::string_view kGkeProviderPrefix = "identitynamespace:";

absl::StatusOr<std::string> ParseProjectId(std::string_view text) {
  if (std::ranges::all_of(text, absl::ascii_isgraph)) return std::string(text);
  return Error(Code::kInvalidArgument, "{} is not the id of a project", Quote(text));
}

absl::Status SetBillingProject(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseProjectId, origin.Mutable<GcsSettings>().billing_project);
}

absl::Status SetGcsJoinParts(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseBool, origin.Mutable<GcsSettings>().join_parts);
}

absl::StatusOr<std::string> ParseProvider(std::string_view text) {
  if (text.starts_with("//iam.") || text.starts_with(kGkeProviderPrefix)) return std::string(text);
  return Invalid("it must start with //iam.googleapis.com/projects/, or with identitynamespace:");
}

absl::Status SetWorkloadIdentityProvider(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseProvider, origin.Mutable<GcsSettings>().workload_identity_provider);
}

absl::Status SetGoogleStsEndpoint(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseEndpoint, origin.Mutable<GcsSettings>().sts_endpoint);
}

// Go's client takes a bare host, and Python's a URL.
absl::StatusOr<std::string> ParseEmulatorHost(std::string_view text) {
  return ParseEndpoint(fmt::format("{}{}", text.find("://") == text.npos ? "http://" : "", text));
}

absl::Status ConfigureGcsFromEnvironment(OriginConfig& origin) {
  return TakeVariable({"STORAGE_EMULATOR_HOST"}, ParseEmulatorHost, origin.endpoint);
}

absl::StatusOr<Credentials> GcsCredentialsFromSecret(const SecretData& data) {
  const auto key = data.find(kGoogleKey);
  if (key == data.end()) return Error(Code::kInvalidArgument, "{} is missing", kGoogleKey);
  absl::StatusOr<Credentials> credentials = ParseServiceAccountKey(key->second);
  RETURN_IF_ERROR(Annotate(credentials.status(), "{}", kGoogleKey));
  return credentials;
}

absl::StatusOr<Credentials> GcsCredentialsFromEnvironment() {
  return CredentialsFromVariables({kGoogleKey}, GcsCredentialsFromSecret, {.from_host = true});
}

absl::StatusOr<Federation> GoogleFederation(const OriginConfig& origin,
                                            const SecretData& annotations) {
  const std::string& provider = origin.Get<GcsSettings>().workload_identity_provider;
  if (provider.empty()) {
    return Error(Code::kInvalidArgument, "the origin {} has no workloadIdentityProvider",
                 origin.prefix.ToString());
  }
  // GKE's provider is "identitynamespace:POOL:CLUSTER_URL", and wants its pool as the audience.
  Federation federation{provider.starts_with(kGkeProviderPrefix)
                            ? std::string(Split(provider, ":")[1])
                            : "https:" + provider};
  ASSIGN_OR_RETURN(federation.principal,
                   SecretValue(annotations, "iam.gke.io/gcp-service-account", false));
  return federation;
}

Scheme GcsScheme() {
  return {
      .name = kGcsScheme,
      .aliases = {"gcs"},
      .order = 12,
      .check_url = CheckBucketUrl,
      .allows_bare_prefix = true,
      .keeps_history = true,
      .settings = {kWritableSetting,
                   kCredentialsWithoutRolesSetting,
                   kCaBundleSetting,
                   kProxySetting,
                   kEndpointSetting,
                   {"stsEndpoint", SetGoogleStsEndpoint},
                   {"billingProject", SetBillingProject},
                   {"joinParts", SetGcsJoinParts},
                   {"workloadIdentityProvider", SetWorkloadIdentityProvider}},
      .configure_from_environment = ConfigureGcsFromEnvironment,
      .credentials_from_secret = GcsCredentialsFromSecret,
      .credentials_from_environment = GcsCredentialsFromEnvironment,
      .federation = GoogleFederation,
  };
}

const SchemeRegistration kGcsRegistration(GcsScheme);

}  // namespace

absl::StatusOr<Credentials> ParseServiceAccountKey(std::string_view json) {
  const nlohmann::json key = ParseJson(json);
  if (!key.is_object()) return Invalid("it is not JSON; give the key file's text");
  // The other types name URLs to call, files to read or commands to run.
  if (JsonText(key, "type") != "service_account")
    return Invalid(R"(it must be a service account's key, whose "type" is "service_account")");
  Credentials credentials{.access_key_id = JsonText(key, "private_key_id"),
                          .secret_access_key = JsonText(key, "private_key"),
                          .principal = JsonText(key, "client_email")};
  if (credentials.secret_access_key.empty() || credentials.principal.empty())
    return Invalid("it lacks private_key or client_email");
  return credentials;
}

}  // namespace warmset::origin
