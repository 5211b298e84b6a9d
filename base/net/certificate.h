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

// A certificate for the DNS name `name`, good for both ends of a connection.
//   InvalidArgument: `public_key` or `authority` is not what it should be.
absl::StatusOr<std::string> IssueCertificate(const CertificateAuthority& authority,
                                             const std::string& public_key, const std::string& name,
                                             absl::Time now, absl::Duration lifetime);

struct CertificateInfo {
  std::string name;  // Empty for an authority.
  absl::Time expires;
};

// Reads a certificate, without judging who signed it.
absl::StatusOr<CertificateInfo> ReadCertificate(const std::string& certificate);

// The DNS name in a node's certificate, and the way back.  PermissionDenied: it is not a node's.
std::string DnsNameOfNode(std::string_view node);
absl::StatusOr<std::string> NodeFromDnsName(std::string_view name);

absl::StatusOr<std::string> SignText(const CertificateAuthority& authority, std::string_view text);
// `authority` is its certificate.
bool IsSignedBy(const std::string& authority, std::string_view text, std::string_view signature);

}  // namespace warmset
