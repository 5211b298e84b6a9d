#pragma once

// The services and commands that issue temporary AWS credentials. Making an issuer sends no
// request.

#include <string>

#include "base/config/aws_profile.h"
#include "base/config/config.h"
#include "base/net/url.h"
#include "cache/origin/credentials_source.h"

namespace warmset::origin {

struct AwsRole {
  std::string arn;
  Query parameters;  // More for the request, such as ExternalId or another RoleSessionName.
};

// Both ask the origin's `stsEndpoint`, or else AWS in the role's partition.
absl::StatusOr<CredentialsIssuer> AssumeWithToken(const OriginConfig& config, AwsRole role,
                                                  TokenSource token);
absl::StatusOr<CredentialsIssuer> AssumeWithCredentials(const OriginConfig& config, AwsRole role,
                                                        CredentialsIssuer source);

// The agent of ECS or of EKS Pod Identity. Null unless a variable names it.
CredentialsIssuer ContainerIssuer();

// The EC2 instance's role. It issues anonymous credentials if the instance has none.
CredentialsIssuer InstanceIssuer();

// Runs a profile's `credential_process`.
CredentialsIssuer ProcessIssuer(const std::string& command);

// Exchanges the token that `aws sso login` has cached for a profile.
absl::StatusOr<CredentialsIssuer> SingleSignOnIssuer(const OriginConfig& config,
                                                     AwsProfile profile);

// For credentials that do not expire. They are looked up again this often, to see a rotation.
inline constexpr absl::Duration kStaticCredentialsLifetime = absl::Minutes(10);

}  // namespace warmset::origin
