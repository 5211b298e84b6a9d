#include "base/net/peer_token.h"

#include "base/bytes.h"

namespace warmset {
namespace {

// No certificate begins like this, so the signature is good for nothing else.
constexpr std::string_view kHeading = "warmset pass 1\n";

}  // namespace

absl::StatusOr<std::string> IssuePeerToken(const CertificateAuthority& authority,
                                           const PeerToken& pass) {
  std::string text(kHeading);
  for (const std::string* field : {&pass.node, &pass.volume_id, &pass.dataset_id}) {
    AppendString(text, *field);
  }
  AppendVarint(text, absl::ToUnixSeconds(pass.expires));
  ASSIGN_OR_RETURN(const std::string signature, SignText(authority, text));
  std::string issued;
  AppendString(issued, text);
  return issued + signature;
}

absl::StatusOr<PeerToken> ReadPeerToken(const std::string& authority, std::string_view issued) {
  ByteReader whole(issued);
  const std::string_view text = whole.String();
  if (!text.starts_with(kHeading) || !IsSignedBy(authority, text, whole.Rest())) {
    return Error(Code::kPermissionDenied, "the pass is not from this cluster's controller");
  }
  ByteReader fields(text.substr(kHeading.size()));
  PeerToken pass;
  for (std::string* field : {&pass.node, &pass.volume_id, &pass.dataset_id}) {
    *field = fields.String();
  }
  pass.expires = absl::FromUnixSeconds(static_cast<std::int64_t>(fields.Varint()));
  return pass;
}

}  // namespace warmset
