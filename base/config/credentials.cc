#include "base/config/credentials.h"

#include "base/config/scheme.h"

namespace warmset {

absl::StatusOr<Credentials> Credentials::FromSecret(std::string_view scheme,
                                                    const SecretData& data) {
  const Scheme* found = FindScheme(scheme);
  if (found == nullptr || !found->TakesCredentials()) return Credentials();
  absl::StatusOr<Credentials> credentials = found->credentials_from_secret(data);
  RETURN_IF_ERROR(WithReason(credentials.status(), Reason::kWrongSecret));
  return credentials;
}

absl::StatusOr<Credentials> Credentials::FromEnvironment(std::string_view scheme) {
  const Scheme* found = FindScheme(scheme);
  if (found == nullptr || found->credentials_from_environment == nullptr) return Credentials();
  return found->credentials_from_environment();
}

}  // namespace warmset
