#include "cache/origin/hdfs/scheme.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "base/config/scheme.h"
#include "base/config/scheme_helpers.h"
#include "base/config/units.h"
#include "base/config/yaml_field.h"
#include "base/files.h"
#include "base/text.h"

namespace warmset::origin {
namespace {

constexpr const char* kDelegationToken = "HADOOP_DELEGATION_TOKEN";
constexpr const char* kPrincipal = "KRB5_PRINCIPAL";
constexpr const char* kKeytab = "KRB5_KEYTAB";

// The authority only selects an entry of `origins`, which has the NameNode addresses.
absl::Status CheckHdfsUrl(const SourceUrl& url) {
  RETURN_IF_ERROR(CheckNoCredentials(url, /*may_have_port=*/true));
  const std::string& name = url.authority;
  const bool plain = std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_' || c == ':';
  });
  if (!name.empty() && plain && name.size() <= kMaxAuthorityBytes) return absl::OkStatus();
  return Invalid("it must name its HDFS, as in hdfs://prod/PATH");
}

absl::Status SetNameNodes(const yaml::Field& value, OriginConfig& origin) {
  ASSIGN_OR_RETURN(origin.Mutable<HdfsSettings>().namenodes, value.AsList(ParseEndpointWithPath));
  return absl::OkStatus();
}

absl::StatusOr<std::string> ParseUser(std::string_view text) {
  if (Printable(text) == text) return std::string(text);
  return Error(Code::kInvalidArgument, "{} is not a valid user name", Quote(text));
}

absl::Status SetUser(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseUser, origin.user);
}

absl::Status SetHdfsJoinParts(const yaml::Field& value, OriginConfig& origin) {
  return value.Store(ParseBool, origin.Mutable<HdfsSettings>().join_parts);
}

absl::Status ConfigureHdfsFromEnvironment(OriginConfig& origin) {
  origin.Mutable<HdfsSettings>().namenode_from_url = true;
  if (const char* user = std::getenv("HADOOP_USER_NAME")) origin.user = Trim(user);
  return absl::OkStatus();
}

absl::StatusOr<Credentials> HdfsCredentialsFromSecret(const SecretData& data) {
  Credentials credentials;
  if (data.contains(kDelegationToken)) {
    ASSIGN_OR_RETURN(credentials.delegation_token, SecretValue(data, kDelegationToken, true));
    return credentials;
  }
  if (!data.contains(kKeytab)) {
    return Error(Code::kInvalidArgument, "for HDFS it needs {}, or {} and {}", kDelegationToken,
                 kPrincipal, kKeytab);
  }
  ASSIGN_OR_RETURN(credentials.principal, SecretValue(data, kPrincipal, true));
  credentials.keytab = data.at(kKeytab);
  return credentials;
}

// A keytab is binary, so the environment names its file.
absl::StatusOr<Credentials> HdfsCredentialsFromEnvironment() {
  const char* principal = std::getenv(kPrincipal);
  if (principal == nullptr) {
    return CredentialsFromVariables({kDelegationToken}, HdfsCredentialsFromSecret);
  }
  const char* keytab_file = std::getenv("KRB5_CLIENT_KTNAME");
  if (keytab_file == nullptr) {
    return Invalid("KRB5_PRINCIPAL needs its keytab, in KRB5_CLIENT_KTNAME");
  }
  std::string path = keytab_file;
  if (path.starts_with("FILE:")) path.erase(0, path.find(':') + 1);
  ASSIGN_OR_RETURN(const std::string keytab, ReadFile(path, kMiB));
  return HdfsCredentialsFromSecret({{kPrincipal, principal}, {kKeytab, keytab}});
}

Scheme HdfsScheme() {
  return {
      .name = kHdfsScheme,
      .order = 30,
      .check_url = CheckHdfsUrl,
      .settings = {kWritableSetting,
                   kCredentialsFromSecretsSetting,
                   kCaBundleSetting,
                   kProxySetting,
                   {.key = "namenodes", .parse = SetNameNodes, .required = true},
                   {"user", SetUser},
                   {"joinParts", SetHdfsJoinParts}},
      .configure_from_environment = ConfigureHdfsFromEnvironment,
      .credentials_from_secret = HdfsCredentialsFromSecret,
      .credentials_from_environment = HdfsCredentialsFromEnvironment,
  };
}

const SchemeRegistration kHdfsRegistration(HdfsScheme);

}  // namespace
}  // namespace warmset::origin
