#include "csi/controller/webhook/authority.h"

#include "base/files.h"
#include "base/log.h"
#include "csi/common/driver.h"
#include "csi/kube/objects.h"

namespace warmset::csi {
namespace {

using Kind = kube::DataObject::Kind;

constexpr char kPrivateKeyKey[] = "ca.key";
constexpr absl::Duration kYear = absl::Hours(24 * 365);

}  // namespace

absl::StatusOr<CertificateAuthority> Authority::LoadOrCreate(absl::Time now) {
  ASSIGN_OR_RETURN(kube::DataObject secret,
                   kube::GetData(api_, Kind::kSecret, options_.name_space, options_.object_name));
  CertificateAuthority stored{secret.data[kPrivateKeyKey], secret.data[kAuthorityCertificateKey]};
  const absl::StatusOr<CertificateInfo> info = ReadCertificate(stored.certificate);
  if (info.ok() && info->expires > now + options_.lifetime &&
      IssueCertificate(stored, server_keys_.public_key, "trial", now, options_.lifetime).ok()) {
    return stored;
  }
  ASSIGN_OR_RETURN(CertificateAuthority made, MakeAuthority(now, 10 * kYear + options_.lifetime));
  RETURN_IF_ERROR(kube::PutData(
      api_, secret,
      {{kPrivateKeyKey, made.private_key}, {kAuthorityCertificateKey, made.certificate}}));
  LogInfo("made a new certificate authority");
  return made;
}

absl::Status Authority::Publish(const std::string& certificate) {
  ASSIGN_OR_RETURN(
      kube::DataObject published,
      kube::GetData(api_, Kind::kConfigMap, options_.name_space, options_.object_name));
  if (published.data[kAuthorityCertificateKey] == certificate) return absl::OkStatus();
  return kube::PutData(api_, published, {{kAuthorityCertificateKey, certificate}});
}

absl::Status Authority::Refresh(absl::Time now) {
  // Use one key for the life of the process, so that the key file always matches the certificate
  // file, even between the two writes.
  if (server_keys_.private_key.empty()) {
    ASSIGN_OR_RETURN(server_keys_, MakeKeyPair());
  }
  ASSIGN_OR_RETURN(const CertificateAuthority authority, LoadOrCreate(now));
  {
    const MutexLock lock(mutex_);
    if (current_.certificate != authority.certificate) renew_at_ = now;
    current_ = authority;
  }
  if (now >= renew_at_) {
    ASSIGN_OR_RETURN(const std::string certificate,
                     IssueCertificate(authority, server_keys_.public_key, options_.server_name, now,
                                      options_.lifetime));
    RETURN_IF_ERROR(ReplaceFile(key_path(), server_keys_.private_key));
    RETURN_IF_ERROR(ReplaceFile(certificate_path(), certificate));
    RETURN_IF_ERROR(ReplaceFile(roots_path(), authority.certificate));
    renew_at_ = now + options_.lifetime / 3;
  }
  return Publish(authority.certificate);
}

absl::StatusOr<std::string> Authority::Enroll(const std::string& token,
                                              const std::string& public_key, absl::Time now) {
  ASSIGN_OR_RETURN(const kube::TokenOwner owner, kube::ReviewToken(api_, token, kTokenAudience));
  if (owner.user !=
      fmt::format("system:serviceaccount:{}:{}", options_.name_space, options_.node_account)) {
    return Error(Code::kPermissionDenied, "{} is not the node plugin", owner.user);
  }
  if (owner.pod_name.empty()) {
    return Error(Code::kPermissionDenied, "the token is not bound to a pod");
  }
  ASSIGN_OR_RETURN(const kube::Pod pod, kube::GetPod(api_, options_.name_space, owner.pod_name));
  if (pod.ref.uid != owner.pod_uid || pod.node.empty()) {
    return Error(Code::kPermissionDenied, "the token's pod is not on a node");
  }
  const MutexLock lock(mutex_);
  return IssueCertificate(current_, public_key, DnsNameOfNode(pod.node), now, options_.lifetime);
}

absl::StatusOr<std::string> Authority::Issue(const PeerToken& token) {
  const MutexLock lock(mutex_);
  return IssuePeerToken(current_, token);
}

}  // namespace warmset::csi
