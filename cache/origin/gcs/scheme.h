#pragma once

#include <string>
#include <string_view>

#include "base/config/credentials.h"

namespace warmset::origin {

inline constexpr std::string_view kGcsScheme = "gs";

// OriginConfig::scheme_settings.
struct GcsSettings {
  std::string billing_project;  // For a bucket whose requester pays.
  // Where the tokens of claims' service accounts are exchanged, as the `audience` of that request.
  std::string workload_identity_provider;
  std::string sts_endpoint;  // If set, it stands in for all of Google's token services.
  bool join_parts = true;
};

// Reads a service account's JSON key: its e-mail address becomes `principal`, its id
// `access_key_id`, and its PEM text `secret_access_key`. The URLs in it are never used.
//   InvalidArgument: it is not such a key.
absl::StatusOr<Credentials> ParseServiceAccountKey(std::string_view json);

}  // namespace warmset::origin
