#pragma once

// X.509 for the traffic between warmset's own pods. Keys are P-256, and all text is PEM.

#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "base/status.h"

namespace warmset {

struct KeyPair {
  std::string private_key;
  std::string public_key;
};

absl::StatusOr<KeyPair> MakeKeyPair();

struct CertificateAuthority {
  std::string private_key;
  std::string certificate;
};

absl::StatusOr<CertificateAuthority> MakeAuthority(absl::Time now, absl::Duration lifetime);

// Issues a certificate for the DNS name `name`, valid for both server and client authentication.
//   InvalidArgument: `name`, `public_key` or `authority` is malformed.
absl::StatusOr<std::string> IssueCertificate(const CertificateAuthority& authority,
                                             const std::string& public_key, const std::string& name,
                                             absl::Time now, absl::Duration lifetime);

struct CertificateInfo {
  std::string name;  // Empty for an authority.
  absl::Time expires;
};

// Parses a certificate, without verifying its signature.
absl::StatusOr<CertificateInfo> ReadCertificate(const std::string& certificate);

// Convert between a node's name and the DNS name in its certificate. NodeFromDnsName returns
// PermissionDenied for a DNS name that does not belong to a node.
std::string DnsNameOfNode(std::string_view node);
absl::StatusOr<std::string> NodeFromDnsName(std::string_view name);

absl::StatusOr<std::string> SignText(const CertificateAuthority& authority, std::string_view text);
// Verifies a signature from SignText. `authority` is the authority's certificate.
bool IsSignedBy(const std::string& authority, std::string_view text, std::string_view signature);

}  // namespace warmset
