#pragma once

#include <string>
#include <utility>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/net/certificate.h"
#include "base/net/peer_token.h"
#include "csi/kube/api.h"

namespace warmset::csi {

// The audience that a node's token must have, so that only the controller accepts the token.
inline constexpr char kTokenAudience[] = "warmset.io/controller";

struct AuthorityOptions {
  std::string name_space;
  // Names the Secret that stores the authority, and the ConfigMap that publishes its certificate.
  std::string object_name;
  std::string node_account;  // The node plugin's service account.
  std::string server_name;   // The name that nodes dial.
  std::string directory;  // For the server's TLS files. They include a private key, so use a tmpfs.
  absl::Duration lifetime;  // Of every certificate but the authority's own.
};

// The certificate authority that the replicas share. It issues the server certificate of both the
// webhook and the cluster service, and each node's client certificate. Thread-safe, except that
// only one thread may call `Refresh`.
class Authority {
 public:
  Authority(kube::Api& api, AuthorityOptions options) : api_(api), options_(std::move(options)) {}

  // Loads the authority from the Secret, or creates one if the Secret is empty, damaged or about to
  // expire. Renews the server's files when they are due, and publishes the authority's certificate.
  // Call this before any other method, and then periodically.
  //   Aborted: another replica wrote first; call again.
  absl::Status Refresh(absl::Time now);

  // Issues a certificate for the node of the pod that `token` is bound to.
  //   Unauthenticated, PermissionDenied: the token does not belong to a node plugin's pod.
  absl::StatusOr<std::string> Enroll(const std::string& token, const std::string& public_key,
                                     absl::Time now);

  absl::StatusOr<std::string> Issue(const PeerToken& token);

  absl::Duration lifetime() const { return options_.lifetime; }
  std::string roots_path() const { return options_.directory + "/ca.crt"; }
  std::string key_path() const { return options_.directory + "/tls.key"; }
  std::string certificate_path() const { return options_.directory + "/tls.crt"; }

 private:
  absl::StatusOr<CertificateAuthority> LoadOrCreate(absl::Time now);
  absl::Status Publish(const std::string& certificate);

  kube::Api& api_;
  const AuthorityOptions options_;
  KeyPair server_keys_;
  absl::Time renew_at_ = absl::InfinitePast();
  Mutex mutex_;
  CertificateAuthority current_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::csi
