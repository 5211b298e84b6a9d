#include "cache/origin/azure/identity.h"

#include <memory>

#include "base/config/scheme_helpers.h"
#include "base/net/url.h"
#include "base/text.h"
#include "cache/origin/azure/scheme.h"
#include "cache/origin/token_service.h"

namespace warmset::origin {
namespace {

constexpr const char* kFederatedTokenFile = "AZURE_FEDERATED_TOKEN_FILE";
constexpr const char* kMetadataHost = "AZURE_POD_IDENTITY_AUTHORITY_HOST";
constexpr char kAssetTagOfAzure[] = "7783-7084-3265-9085-8269-3286-77";

struct Application {
  std::string tenant;  // If empty, it is the origin's, or else that of this process.
  std::string client = Variable("AZURE_CLIENT_ID");
  TokenSource proof;
  bool federated = true;  // `proof` is another issuer's token, and not the application's secret.
};

absl::StatusOr<CredentialsIssuer> EntraIssuer(const OriginConfig& config, Application application) {
  const auto& settings = config.Get<AzureSettings>();
  std::string& tenant = application.tenant;
  if (tenant.empty()) tenant = settings.tenant_id;
  if (tenant.empty()) tenant = Variable("AZURE_TENANT_ID");
  if (tenant.empty() || application.client.empty()) {
    return Error(Code::kUnauthenticated, "the Entra application has no {}",
                 tenant.empty() ? "tenant: set the origin's tenantId, or AZURE_TENANT_ID"
                                : "client id: set AZURE_CLIENT_ID");
  }
  std::string authority = settings.sts_endpoint;
  if (authority.empty())
    RETURN_IF_ERROR(TakeVariable({"AZURE_AUTHORITY_HOST"}, ParseEndpoint, authority));
  if (authority.empty()) authority = "https://login.microsoftonline.com";
  // The CA bundle of a private endpoint cannot verify Microsoft's certificates.
  const bool system_roots = settings.sts_endpoint.empty() && !config.endpoint.empty();
  const std::shared_ptr<HttpClient> http =
      MakeHttpClient({.ca_bundle = system_roots ? "" : config.ca_bundle, .proxy = config.proxy});
  const std::string url = fmt::format("{}/{}/oauth2/v2.0/token", authority, UrlEncode(tenant));
  const auto issue = [=](const std::stop_token& stop) -> absl::StatusOr<IssuedCredentials> {
    ASSIGN_OR_RETURN(const std::string proof, application.proof());
    Query form = {{"grant_type", "client_credentials"},
                  {"client_id", application.client},
                  {"scope", "https://storage.azure.com/.default"},
                  {application.federated ? "client_assertion" : "client_secret", proof}};
    if (application.federated)
      form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
    return RequestAccessToken(*http, FormRequest(url, form), proof, stop);
  };
  return Described(
      fmt::format("for the application {} from {}", Printable(application.client), authority),
      issue);
}

CredentialsIssuer ManagedIdentityIssuer() {
  const std::string host = Variable(kMetadataHost);
  Query query = {{"api-version", "2018-02-01"}, {"resource", "https://storage.azure.com/"}};
  if (!Variable("AZURE_CLIENT_ID").empty()) query["client_id"] = Variable("AZURE_CLIENT_ID");
  const HttpRequest request{
      .url = fmt::format("{}/metadata/identity/oauth2/token?{}",
                         host.empty() ? "http://169.254.169.254" : host, EncodeQuery(query)),
      .headers = {{"metadata", "true"}}};
  const std::shared_ptr<HttpClient> http = MakeHttpClient({.direct = true});
  return Described("of this machine's managed identity", [=](const std::stop_token& stop) {
    return RequestAccessToken(*http, request, "", stop);
  });
}

// The variable is the one by which Azure's own libraries choose among their credentials.
bool MayAskManagedIdentity() {
  const std::string only = ToLower(Variable("AZURE_TOKEN_CREDENTIALS"));
  return (only.empty() || only == "prod" || only == "managedidentitycredential") &&
         (!Variable(kMetadataHost).empty() || FirmwareSays("chassis_asset_tag", kAssetTagOfAzure));
}

}  // namespace

absl::StatusOr<CredentialsIssuer> ChooseAzureIssuer(const OriginConfig& config,
                                                    const Credentials& given, TokenSource token) {
  const std::string token_file = Variable(kFederatedTokenFile);
  const Application own{.proof = TokenInFile(token_file)};
  if (config.credentials_mode == OriginConfig::CredentialsMode::kAmbient) {
    if (!token_file.empty()) return EntraIssuer(config, own);
    return Error(Code::kUnauthenticated,
                 "the origin {} uses the driver's own identity, but {} is not set; the sidecar's "
                 "pods need the label azure.workload.identity/use",
                 config.prefix.ToString(), kFederatedTokenFile);
  }
  if (!given.service_account.empty()) {
    const std::size_t slash = given.principal.find('/');
    return EntraIssuer(config, {given.principal.substr(0, slash), given.principal.substr(slash + 1),
                                std::move(token)});
  }
  if (!given.from_host) return CredentialsIssuer();
  if (std::string secret = Variable("AZURE_CLIENT_SECRET"); !secret.empty())
    return EntraIssuer(config, {.proof = [secret] { return secret; }, .federated = false});
  if (!token_file.empty()) return EntraIssuer(config, own);
  if (!MayAskManagedIdentity()) return CredentialsIssuer();
  return Variable("AZURE_CLIENT_ID").empty() ? OrAnonymous(ManagedIdentityIssuer())
                                             : ManagedIdentityIssuer();
}

}  // namespace warmset::origin
