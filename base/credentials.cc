#include "base/credentials.h"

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

}  // namespace

absl::StatusOr<Credentials> Credentials::FromSecret(const Data& data) {
  Credentials credentials;
  ASSIGN_OR_RETURN(credentials.access_key_id, ValueOf(data, kAccessKeyId, true));
  ASSIGN_OR_RETURN(credentials.secret_access_key, ValueOf(data, kSecretAccessKey, true));
  ASSIGN_OR_RETURN(credentials.session_token, ValueOf(data, kSessionToken, false));
  return credentials;
}

absl::StatusOr<Credentials> Credentials::FromEnvironment() {
  Data data;
  for (const char* name : {kAccessKeyId, kSecretAccessKey, kSessionToken}) {
    const char* value = std::getenv(name);
    if (value != nullptr && !Trim(value).empty()) data[name] = value;
  }
  if (data.empty()) return Credentials();
  return FromSecret(data);
}

}  // namespace warmset
