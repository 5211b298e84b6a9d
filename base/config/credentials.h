#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/status.h"

namespace warmset {

using SecretData = std::map<std::string, std::string>;

// What proves a reader to an origin; all empty for anonymous access. They never go to a log, an
// Event or a disk. Each scheme maps its own keys onto these fields, and its origin reads them back.
struct Credentials {
  // For a bucket or another HTTP service: an account, its secret, and a token.
  std::string access_key_id;
  std::string secret_access_key;
  std::string session_token;
  // For HDFS: a token, or a principal and its keytab.
  std::string delegation_token;
  std::string principal;
  std::string keytab;

  // From a Secret's data, for a source of `scheme`. White space around a value is dropped.
  // InvalidArgument names the key that is missing or unusable, and never its value.
  static absl::StatusOr<Credentials> FromSecret(std::string_view scheme, const SecretData& data);

  // From the variables that `scheme` reads on a host; anonymous if none is set.
  static absl::StatusOr<Credentials> FromEnvironment(std::string_view scheme);

  // To and from node::Keys, which this header spares its readers.
  template <typename Keys>
  static Credentials Of(const Keys& keys) {
    return {keys.access_key_id(),    keys.secret_access_key(), keys.session_token(),
            keys.delegation_token(), keys.principal(),         keys.keytab()};
  }
  template <typename Keys>
  void CopyTo(Keys& keys) const {
    keys.set_access_key_id(access_key_id);
    keys.set_secret_access_key(secret_access_key);
    keys.set_session_token(session_token);
    keys.set_delegation_token(delegation_token);
    keys.set_principal(principal);
    keys.set_keytab(keytab);
  }

  bool anonymous() const { return *this == Credentials(); }
  bool operator==(const Credentials&) const = default;
};

}  // namespace warmset
