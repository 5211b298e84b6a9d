#include "base/net/peer_token.h"

#include "base/bytes.h"

namespace warmset {
namespace {

// No certificate starts with this prefix, so a token's signature is not valid for anything else.
constexpr std::string_view kMagic = "warmset pass 1\n";

}  // namespace

absl::StatusOr<std::string> IssuePeerToken(const CertificateAuthority& authority,
                                           const PeerToken& token) {
  std::string text(kMagic);
  for (const std::string* field : {&token.node, &token.volume_id, &token.dataset_id}) {
    AppendString(text, *field);
  }
  AppendVarint(text, absl::ToUnixSeconds(token.expires));
  ASSIGN_OR_RETURN(const std::string signature, SignText(authority, text));
  std::string issued;
  AppendString(issued, text);
  return issued + signature;
}

absl::StatusOr<PeerToken> ReadPeerToken(const std::string& authority, std::string_view issued) {
  ByteReader whole(issued);
  const std::string_view text = whole.String();
  if (!text.starts_with(kMagic) || !IsSignedBy(authority, text, whole.Rest())) {
    return Error(Code::kPermissionDenied,
                 "the peer token was not signed by this cluster's controller");
  }
  ByteReader fields(text.substr(kMagic.size()));
  PeerToken token;
  for (std::string* field : {&token.node, &token.volume_id, &token.dataset_id}) {
    *field = fields.String();
  }
  token.expires = absl::FromUnixSeconds(static_cast<std::int64_t>(fields.Varint()));
  return token;
}

}  // namespace warmset
