#pragma once

#include <map>
#include <string>

#include "base/status.h"

namespace warmset {

// Keys for a bucket; all empty for anonymous access. They never go to a log, an Event or a disk.
struct Credentials {
  std::string access_key_id;
  std::string secret_access_key;
  std::string session_token;

  // From a Secret's data, by the names of the AWS_* variables. White space around a value is
  // dropped. InvalidArgument names the key that is missing or unusable, and never its value.
  static absl::StatusOr<Credentials> FromSecret(const std::map<std::string, std::string>& data);

  // From the variables themselves; anonymous if none is set.
  static absl::StatusOr<Credentials> FromEnvironment();

  bool anonymous() const { return access_key_id.empty(); }
  bool operator==(const Credentials&) const = default;
};

}  // namespace warmset
