#include "base/config/credentials.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "base/text.h"

namespace warmset {
namespace {

using Data = std::map<std::string, std::string>;

constexpr const char* kAccessKeyId = "AWS_ACCESS_KEY_ID";
constexpr const char* kSecretAccessKey = "AWS_SECRET_ACCESS_KEY";
constexpr const char* kSessionToken = "AWS_SESSION_TOKEN";
constexpr const char* kDelegationToken = "HADOOP_DELEGATION_TOKEN";
constexpr const char* kPrincipal = "KRB5_PRINCIPAL";
constexpr const char* kKeytab = "KRB5_KEYTAB";

absl::StatusOr<std::string> ValueOf(const Data& data, const char* name, bool required) {
  const auto it = data.find(name);
  const std::string_view value = it == data.end() ? "" : Trim(it->second);
  if (value.empty() && required) {
    return Error(Code::kInvalidArgument, "{} is {}", name, it == data.end() ? "missing" : "empty");
  }
  if (!std::ranges::all_of(value, absl::ascii_isprint)) {
    return Error(Code::kInvalidArgument, "{} has a line break or another unusable character", name);
  }
  return std::string(value);
}

absl::StatusOr<Credentials> ForBucket(const Data& data) {
  Credentials credentials;
  ASSIGN_OR_RETURN(credentials.access_key_id, ValueOf(data, kAccessKeyId, true));
  ASSIGN_OR_RETURN(credentials.secret_access_key, ValueOf(data, kSecretAccessKey, true));
  ASSIGN_OR_RETURN(credentials.session_token, ValueOf(data, kSessionToken, false));
  return credentials;
}

absl::StatusOr<Credentials> ForHdfs(const Data& data) {
  Credentials credentials;
  if (data.contains(kDelegationToken)) {
    ASSIGN_OR_RETURN(credentials.delegation_token, ValueOf(data, kDelegationToken, true));
    return credentials;
  }
  if (!data.contains(kKeytab)) {
    return Error(Code::kInvalidArgument, "for HDFS it needs {}, or {} and {}", kDelegationToken,
                 kPrincipal, kKeytab);
  }
  ASSIGN_OR_RETURN(credentials.principal, ValueOf(data, kPrincipal, true));
  credentials.keytab = data.at(kKeytab);
  return credentials;
}

}  // namespace

absl::StatusOr<Credentials> Credentials::FromSecret(std::string_view scheme, const Data& data) {
  return scheme == "hdfs" ? ForHdfs(data) : ForBucket(data);
}

absl::StatusOr<Credentials> Credentials::FromEnvironment(std::string_view scheme) {
  Data data;
  const auto take = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) {
      const char* value = std::getenv(name);
      if (value != nullptr && !Trim(value).empty()) data[name] = value;
    }
  };
  if (scheme == "hdfs") {
    take({kDelegationToken});
  } else if (scheme != "file") {
    take({kAccessKeyId, kSecretAccessKey, kSessionToken});
  }
  if (data.empty()) return Credentials();
  return FromSecret(scheme, data);
}

}  // namespace warmset
