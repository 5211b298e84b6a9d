#include "cache/origin/azure/scheme.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "base/config/scheme.h"
#include "base/config/scheme_helpers.h"
#include "base/config/yaml_field.h"
#include "base/net/url.h"
#include "base/text.h"

namespace warmset::origin {
namespace {

constexpr const char* kAzureAccount = "AZURE_STORAGE_ACCOUNT";
constexpr const char* kAzureKey = "AZURE_STORAGE_KEY";
constexpr const char* kAzureSas = "AZURE_STORAGE_SAS_TOKEN";
constexpr const char* kConnectionString = "AZURE_STORAGE_CONNECTION_STRING";

bool IsLowerAlphanumeric(char c) { return absl::ascii_islower(c) || absl::ascii_isdigit(c); }

// The name becomes part of a host name. A key may have been pasted here, so no error contains it.
absl::StatusOr<std::string> ParseAccountName(std::string_view text) {
  if (text.size() >= 3 && text.size() <= 24 && std::ranges::all_of(text, IsLowerAlphanumeric))
    return std::string(text);
  return Invalid("a storage account's name is 3 to 24 lower-case letters and digits");
}

// For a tenant or a domain, which become part of a URL.
absl::StatusOr<std::string> ParseDottedName(std::string_view text) {
  if (UrlEncode(text) == text && !text.starts_with('.')) return std::string(text);
  return Invalid("it may have only letters, digits, dots and dashes");
}

absl::Status NormalizeAzureUrl(SourceUrl& url, bool /*is_prefix*/) {
  if (url.authority.find(':') != std::string::npos)
    RETURN_IF_ERROR(CheckNoCredentials(url, /*may_have_port=*/false));
  if (url.path.find("sig=") != std::string::npos && url.path.find('?') != std::string::npos)
    return Error(Code::kInvalidArgument, "a SAS does not belong in a URL; put it in {}", kAzureSas);
  const std::size_t at = url.authority.find('@');
  const std::string container = url.authority.substr(0, at);
  const std::string_view plain =
      std::string_view(container).substr(container.starts_with('$') ? 1 : 0);
  if (plain.empty() || container.size() > 63 ||
      !std::ranges::all_of(plain, [](char c) { return IsLowerAlphanumeric(c) || c == '-'; })) {
    return Invalid("a container's name is up to 63 lower-case letters, digits and dashes");
  }
  if (at == std::string::npos) return absl::OkStatus();

  const std::string host = ToLower(url.authority.substr(at + 1));
  ASSIGN_OR_RETURN(const std::string account, ParseAccountName(Split(host, ".")[0]));
  if (host != account && host != account + ".dfs.core.windows.net" &&
      host != account + ".blob.core.windows.net") {
    return Invalid(
        "write it as az://CONTAINER@ACCOUNT/PATH; the origin's endpointSuffix chooses the cloud");
  }
  url.authority = container + "@" + account;
  return absl::OkStatus();
}

absl::Status SetAzureAccount(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseAccountName, origin.Mutable<AzureSettings>().account);
}

absl::Status SetEndpointSuffix(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseDottedName, origin.Mutable<AzureSettings>().endpoint_suffix);
}

absl::Status SetTenantId(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseDottedName, origin.Mutable<AzureSettings>().tenant_id);
}

absl::Status SetAuthorityHost(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseEndpoint, origin.Mutable<AzureSettings>().sts_endpoint);
}

// By lower-case name.
SecretData ParseConnectionString(std::string_view text) {
  SecretData fields;
  for (const std::string_view field : SplitList(text, ";")) {
    const std::size_t equals = std::min(field.find('='), field.size() - 1);
    fields[ToLower(field.substr(0, equals))] = field.substr(equals + 1);
  }
  return fields;
}

// The account of "https://ACCOUNT.blob.DOMAIN". Empty for any other URL.
std::string AccountOfBlobEndpoint(std::string_view url) {
  const std::string host = HttpEndpoint::Parse(url).value_or(HttpEndpoint()).host;
  const std::size_t dot = host.find('.');
  return dot != std::string::npos && dot == host.find(".blob.core.") ? host.substr(0, dot) : "";
}

// On a host, the connection string is the user's own, and so may choose the endpoint.
absl::Status ConfigureAzureFromEnvironment(OriginConfig& origin) {
  SecretData fields = ParseConnectionString(Variable(kConnectionString));
  auto& settings = origin.Mutable<AzureSettings>();
  const auto configure = [&] {
    if (!fields["blobendpoint"].empty()) {
      ASSIGN_OR_RETURN(const HttpEndpoint server, HttpEndpoint::OfUrl(fields["blobendpoint"]));
      origin.endpoint = server.ToString();
    } else if (!fields["endpointsuffix"].empty()) {
      ASSIGN_OR_RETURN(settings.endpoint_suffix, ParseDottedName(fields["endpointsuffix"]));
    }
    return absl::OkStatus();
  };
  return Annotate(configure(), "the endpoint in {}", kConnectionString);
}

// Takes only the account and its key or SAS from a connection string.
absl::StatusOr<Credentials> ParseAzureCredentials(SecretData data, bool may_name_endpoint) {
  ASSIGN_OR_RETURN(const std::string connection, SecretValue(data, kConnectionString, false));
  if (!connection.empty()) {
    SecretData fields = ParseConnectionString(connection);
    const std::string account = AccountOfBlobEndpoint(fields["blobendpoint"]);
    if (!may_name_endpoint && account.empty() && !fields["blobendpoint"].empty()) {
      return Error(Code::kInvalidArgument,
                   "{} has a BlobEndpoint outside Azure; endpoints come from the origin alone",
                   kConnectionString);
    }
    data = {{kAzureAccount, fields["accountname"].empty() ? account : fields["accountname"]},
            {kAzureKey, fields["accountkey"]},
            {kAzureSas, fields["sharedaccesssignature"]}};
  }
  Credentials credentials;
  ASSIGN_OR_RETURN(credentials.access_key_id, SecretValue(data, kAzureAccount, false));
  ASSIGN_OR_RETURN(credentials.secret_access_key, SecretValue(data, kAzureKey, false));
  ASSIGN_OR_RETURN(std::string sas, SecretValue(data, kAzureSas, false));
  if (!credentials.access_key_id.empty())
    RETURN_IF_ERROR(
        Annotate(ParseAccountName(credentials.access_key_id).status(), "{}", kAzureAccount));
  if (std::string key; !absl::Base64Unescape(credentials.secret_access_key, &key))
    return Error(Code::kInvalidArgument, "{} is not in base64", kAzureKey);
  if (sas.starts_with('?')) sas.erase(0, 1);
  if (!sas.empty() && (sas.find("sig=") == std::string::npos || UrlEncode(sas, "%&=:+/,") != sas))
    return Error(Code::kInvalidArgument, "{} is not a query such as sv=...&sig=...", kAzureSas);
  credentials.session_token = std::move(sas);
  if (credentials.anonymous()) {
    return Error(Code::kInvalidArgument, "it needs {} with {} or {}, or {}", kAzureAccount,
                 kAzureKey, kAzureSas, kConnectionString);
  }
  return credentials;
}

absl::StatusOr<Credentials> AzureCredentialsFromSecret(const SecretData& data) {
  return ParseAzureCredentials(data, /*may_name_endpoint=*/false);
}

absl::StatusOr<Credentials> AzureCredentialsFromEnvironment() {
  const auto parse = [](const SecretData& data) {
    return ParseAzureCredentials(data, /*may_name_endpoint=*/true);
  };
  ASSIGN_OR_RETURN(
      Credentials credentials,
      CredentialsFromVariables({kAzureAccount, kAzureKey, kAzureSas, kConnectionString}, parse));
  credentials.from_host =
      credentials.secret_access_key.empty() && credentials.session_token.empty();
  return credentials;
}

absl::StatusOr<Federation> AzureFederation(const OriginConfig& /*origin*/,
                                           const SecretData& annotations) {
  constexpr const char* kTenant = "azure.workload.identity/tenant-id";
  ASSIGN_OR_RETURN(const std::string client,
                   SecretValue(annotations, "azure.workload.identity/client-id", true));
  ASSIGN_OR_RETURN(const std::string tenant, SecretValue(annotations, kTenant, false));
  RETURN_IF_ERROR(Annotate(ParseDottedName(tenant).status(), "{}", kTenant));
  return Federation{"api://AzureADTokenExchange", tenant + "/" + client};
}

void AddAzureAccount(SourceUrl& url, const Credentials& credentials) {
  if (url.authority.find('@') == std::string::npos && !credentials.access_key_id.empty())
    url.authority += "@" + credentials.access_key_id;
}

Scheme AzureScheme() {
  return {
      .name = kAzureScheme,
      .aliases = {"abfs", "abfss", "wasb", "wasbs", "azure"},
      .order = 14,
      .normalize_url = NormalizeAzureUrl,
      .add_account = AddAzureAccount,
      .allows_bare_prefix = true,
      .settings = {kWritableSetting,
                   kCredentialsWithoutRolesSetting,
                   kCaBundleSetting,
                   kProxySetting,
                   kEndpointSetting,
                   {"stsEndpoint", SetAuthorityHost},
                   {"account", SetAzureAccount},
                   {"endpointSuffix", SetEndpointSuffix},
                   {"tenantId", SetTenantId}},
      .configure_from_environment = ConfigureAzureFromEnvironment,
      .credentials_from_secret = AzureCredentialsFromSecret,
      .credentials_from_environment = AzureCredentialsFromEnvironment,
      .federation = AzureFederation,
  };
}

const SchemeRegistration kAzureRegistration(AzureScheme);

}  // namespace
}  // namespace warmset::origin
