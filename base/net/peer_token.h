#pragma once

// A token, signed by the controller, that authorizes a node to read one volume's data from other
// nodes. The node presents the token along with its certificate, so a server needs no access list.

#include <string>
#include <string_view>

#include "base/net/certificate.h"

namespace warmset {

struct PeerToken {
  std::string node;
  std::string volume_id;
  std::string dataset_id;
  absl::Time expires;
};

absl::StatusOr<std::string> IssuePeerToken(const CertificateAuthority& authority,
                                           const PeerToken& token);

// Verifies the signature and decodes the token. The caller must check the node, the IDs and the
// expiry time.
//   PermissionDenied: the token was not signed by `authority`, which is a PEM certificate.
absl::StatusOr<PeerToken> ReadPeerToken(const std::string& authority, std::string_view issued);

}  // namespace warmset
