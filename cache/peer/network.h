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

// This node among the others: its certificate, and its links to them. Safe to call from many
// threads; it must outlive the links.
class Network {
 public:
  struct Self {
    std::string node;
    std::string authority;
    std::string certificate;
    TlsIdentity tls;
  };

  explicit Network(const Timeouts& timeout = {}) : timeout_(timeout) {}

  // For new connections. One that is bad or empty leaves the last in force.
  void SetIdentity(const node::Identity& identity);

  // Null until there is an identity.
  std::shared_ptr<const Self> self() const;

  // The same link for all who hold one to that node at that address.
  std::shared_ptr<Link> LinkTo(const std::string& node, const std::string& address);

 private:
  absl::StatusOr<std::unique_ptr<FrameChannel>> Dial(const std::string& node,
                                                     const std::string& address,
                                                     const std::stop_token& stop) const;

  const Timeouts timeout_;
  mutable Mutex mutex_;
  std::shared_ptr<const Self> self_ ABSL_GUARDED_BY(mutex_);
  std::map<std::pair<std::string, std::string>, std::weak_ptr<Link>> links_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::peer
