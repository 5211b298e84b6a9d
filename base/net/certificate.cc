#include "base/net/certificate.h"

#include <ctime>

#include "base/net/openssl.h"

namespace warmset {
namespace {

using openssl::Failure;
using openssl::FromPem;
using openssl::Owned;

// Certificates are backdated by this much, for a peer whose clock is behind.
constexpr absl::Duration kClockSkew = absl::Minutes(5);
constexpr int kSerialBits = 127;

// No Service's DNS name has this suffix, so a node cannot impersonate the controller.
constexpr std::string_view kNodeSuffix = ".node.warmset.io";

const unsigned char* Unsigned(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

template <typename Write>
absl::StatusOr<std::string> ToPem(Write write) {
  const Owned<BIO> bio(BIO_new(BIO_s_mem()));
  if (write(bio.get()) != 1) return Failure(Code::kInternal, "write PEM");
  char* text = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(bio.get(), &text));
  return std::string(text, size);
}

// Returns a certificate with no issuer, extensions or signature. Sign adds those.
absl::StatusOr<Owned<X509>> MakeUnsignedCertificate(const std::string& public_key,
                                                    std::string_view subject, absl::Time now,
                                                    absl::Duration lifetime) {
  ASSIGN_OR_RETURN(const auto key, FromPem(PEM_read_bio_PUBKEY, public_key, "the public key"));
  Owned<X509> x509(X509_new());
  const Owned<BIGNUM> serial(BN_new());
  if (!X509_set_version(x509.get(), X509_VERSION_3) || !X509_set_pubkey(x509.get(), key.get()) ||
      !BN_rand(serial.get(), kSerialBits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) ||
      !BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(x509.get())) ||
      !ASN1_TIME_set(X509_getm_notBefore(x509.get()), absl::ToTimeT(now - kClockSkew)) ||
      !ASN1_TIME_set(X509_getm_notAfter(x509.get()), absl::ToTimeT(now + lifetime)) ||
      !X509_NAME_add_entry_by_NID(X509_get_subject_name(x509.get()), NID_commonName, MBSTRING_ASC,
                                  Unsigned(subject), static_cast<int>(subject.size()), -1, 0)) {
    return Failure(Code::kInternal, "create a certificate");
  }
  return x509;
}

absl::StatusOr<std::string> Sign(X509* x509, X509* issuer, const std::string& issuer_key,
                                 std::initializer_list<std::pair<int, std::string>> extensions) {
  ASSIGN_OR_RETURN(const auto key,
                   FromPem(PEM_read_bio_PrivateKey, issuer_key, "the authority's key"));
  if (!X509_check_private_key(issuer, key.get())) {
    return Failure(Code::kInvalidArgument, "use the authority's key");
  }
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, x509, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION> extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    if (!extension || !X509_add_ext(x509, extension.get(), -1)) {
      return Failure(Code::kInternal, "add an extension to a certificate");
    }
  }
  if (!X509_set_issuer_name(x509, X509_get_subject_name(issuer)) ||
      !X509_sign(x509, key.get(), EVP_sha256())) {
    return Failure(Code::kInternal, "sign a certificate");
  }
  return ToPem([&](BIO* bio) { return PEM_write_bio_X509(bio, x509); });
}

}  // namespace

absl::StatusOr<KeyPair> MakeKeyPair() {
  const Owned<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  if (!key) return Failure(Code::kInternal, "make a key");
  const auto write_private = [&](BIO* bio) {
    return PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  };
  const auto write_public = [&](BIO* bio) { return PEM_write_bio_PUBKEY(bio, key.get()); };
  KeyPair pair;
  ASSIGN_OR_RETURN(pair.private_key, ToPem(write_private));
  ASSIGN_OR_RETURN(pair.public_key, ToPem(write_public));
  return pair;
}

absl::StatusOr<CertificateAuthority> MakeAuthority(absl::Time now, absl::Duration lifetime) {
  ASSIGN_OR_RETURN(const KeyPair keys, MakeKeyPair());
  ASSIGN_OR_RETURN(const auto x509,
                   MakeUnsignedCertificate(keys.public_key, "warmset authority", now, lifetime));
  ASSIGN_OR_RETURN(const std::string certificate,
                   Sign(x509.get(), x509.get(), keys.private_key,
                        {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                         {NID_key_usage, "critical,keyCertSign"},
                         {NID_subject_key_identifier, "hash"}}));
  return CertificateAuthority{keys.private_key, certificate};
}

absl::StatusOr<std::string> IssueCertificate(const CertificateAuthority& authority,
                                             const std::string& public_key, const std::string& name,
                                             absl::Time now, absl::Duration lifetime) {
  // In OpenSSL's notation for extensions, a comma would begin a second name.
  if (name.empty() ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") != std::string::npos) {
    return Error(Code::kInvalidArgument, "\"{}\" is not a DNS name", name);
  }
  ASSIGN_OR_RETURN(const auto issuer, FromPem(PEM_read_bio_X509, authority.certificate,
                                              "the authority's certificate"));
  // The name goes in the subjectAltName, because a common name is limited to 64 characters and a
  // node's name may have 253.
  ASSIGN_OR_RETURN(const auto x509, MakeUnsignedCertificate(public_key, "warmset", now, lifetime));
  return Sign(x509.get(), issuer.get(), authority.private_key,
              {{NID_basic_constraints, "critical,CA:FALSE"},
               {NID_key_usage, "critical,digitalSignature"},
               {NID_ext_key_usage, "serverAuth,clientAuth"},
               {NID_authority_key_identifier, "keyid"},
               {NID_subject_alt_name, "DNS:" + name}});
}

absl::StatusOr<CertificateInfo> ReadCertificate(const std::string& certificate) {
  ASSIGN_OR_RETURN(const auto parsed, FromPem(PEM_read_bio_X509, certificate, "the certificate"));
  std::tm expires{};
  if (!ASN1_TIME_to_tm(X509_get0_notAfter(parsed.get()), &expires)) {
    return Failure(Code::kInvalidArgument, "read when the certificate expires");
  }
  return CertificateInfo{openssl::NameIn(*parsed), absl::FromTM(expires, absl::UTCTimeZone())};
}

std::string DnsNameOfNode(std::string_view node) { return fmt::format("{}{}", node, kNodeSuffix); }

absl::StatusOr<std::string> NodeFromDnsName(std::string_view name) {
  if (!name.ends_with(kNodeSuffix)) {
    return Error(Code::kPermissionDenied, "the certificate does not belong to a node");
  }
  return std::string(name.substr(0, name.size() - kNodeSuffix.size()));
}

absl::StatusOr<std::string> SignText(const CertificateAuthority& authority, std::string_view text) {
  ASSIGN_OR_RETURN(const auto key,
                   FromPem(PEM_read_bio_PrivateKey, authority.private_key, "the authority's key"));
  const Owned<EVP_MD_CTX> context(EVP_MD_CTX_new());
  std::string signature(EVP_PKEY_get_size(key.get()), '\0');
  std::size_t size = signature.size();
  if (EVP_DigestSignInit(context.get(), nullptr, EVP_sha256(), nullptr, key.get()) != 1 ||
      EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                     Unsigned(text), text.size()) != 1) {
    return Failure(Code::kInternal, "sign");
  }
  return signature.substr(0, size);
}

bool IsSignedBy(const std::string& authority, std::string_view text, std::string_view signature) {
  const auto certificate = FromPem(PEM_read_bio_X509, authority, "the authority's certificate");
  const Owned<EVP_MD_CTX> context(EVP_MD_CTX_new());
  const bool valid = certificate.ok() &&
                     EVP_DigestVerifyInit(context.get(), nullptr, EVP_sha256(), nullptr,
                                          X509_get0_pubkey(certificate->get())) == 1 &&
                     EVP_DigestVerify(context.get(), Unsigned(signature), signature.size(),
                                      Unsigned(text), text.size()) == 1;
  ERR_clear_error();
  return valid;
}

}  // namespace warmset
