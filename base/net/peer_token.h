#pragma once

// The controller's word that a node may have one volume's data from other nodes. The node shows it
// along with its certificate, so a server needs no list of who may call.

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
                                           const PeerToken& pass);

// Whom it names, and until when, are the caller's to judge.
//   PermissionDenied: the authority with this certificate did not issue it.
absl::StatusOr<PeerToken> ReadPeerToken(const std::string& authority, std::string_view issued);

}  // namespace warmset
