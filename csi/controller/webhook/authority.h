#pragma once

#include <string>
#include <utility>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/net/certificate.h"
#include "base/net/peer_token.h"
#include "csi/kube/api.h"

namespace warmset::csi {

// A node's token must be made for this audience, so that it opens nothing but the controller.
inline constexpr char kTokenAudience[] = "warmset.io/controller";

struct AuthorityOptions {
  std::string name_space;
  std::string object_name;   // Of the Secret that keeps it, and the ConfigMap that publishes it.
  std::string node_account;  // The node plugin's service account.
  std::string server_name;   // The name that nodes dial.
  std::string directory;     // For the server's files. It gets a key, so it should be in memory.
  absl::Duration lifetime;   // Of every certificate but the authority's own.
};

// The certificate authority that the replicas share. It issues the server certificate of both the
// webhook and the nodes' port, and each node's client certificate. Safe to call from many threads,
// but `Refresh` from only one.
class Authority {
 public:
  Authority(kube::Api& api, AuthorityOptions options) : api_(api), options_(std::move(options)) {}

  // Adopts the authority in the Secret, or makes one if that is empty, damaged or near its end;
  // publishes it; and renews the server's files when they are due. Call it first, and then often.
  //   Aborted: another replica was quicker; call it again.
  absl::Status Refresh(absl::Time now);

  // A certificate for the node of the pod that `token` is bound to.
  //   Unauthenticated, PermissionDenied: that is not a node plugin's pod.
  absl::StatusOr<std::string> Enroll(const std::string& token, const std::string& public_key,
                                     absl::Time now);

  absl::StatusOr<std::string> Issue(const PeerToken& pass);

  absl::Duration lifetime() const { return options_.lifetime; }
  std::string roots_path() const { return options_.directory + "/ca.crt"; }
  std::string key_path() const { return options_.directory + "/tls.key"; }
  std::string certificate_path() const { return options_.directory + "/tls.crt"; }

 private:
  absl::StatusOr<CertificateAuthority> Adopt(absl::Time now);
  absl::Status Publish(const std::string& certificate);

  kube::Api& api_;
  const AuthorityOptions options_;
  KeyPair server_keys_;
  absl::Time renew_at_ = absl::InfinitePast();
  Mutex mutex_;
  CertificateAuthority current_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::csi
