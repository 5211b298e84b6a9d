#pragma once

#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "cache/peer/link.h"

namespace warmset::node {
class Identity;
}  // namespace warmset::node

namespace warmset::peer {

// This node's TLS identity, and its links to its peers. Safe to call from many threads. It must
// outlive the links.
class Network {
 public:
  struct Self {
    std::string node;
    std::string authority;
    std::string certificate;
    TlsIdentity tls;
  };

  explicit Network(const Timeouts& timeouts = {}) : timeouts_(timeouts) {}

  // Sets the identity for new connections. An invalid or empty identity is ignored.
  void SetIdentity(const node::Identity& identity);

  // Null until there is an identity.
  std::shared_ptr<const Self> self() const;

  // Returns the link to that node at that address. All callers share one link.
  std::shared_ptr<Link> LinkTo(const std::string& node, const std::string& address);

 private:
  absl::StatusOr<std::unique_ptr<FrameChannel>> Dial(const std::string& node,
                                                     const std::string& address,
                                                     const std::stop_token& stop) const;

  const Timeouts timeouts_;
  mutable Mutex mutex_;
  std::shared_ptr<const Self> self_ ABSL_GUARDED_BY(mutex_);
  std::map<std::pair<std::string, std::string>, std::weak_ptr<Link>> links_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::peer
