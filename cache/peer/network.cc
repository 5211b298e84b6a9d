#include "cache/peer/network.h"

#include "base/log.h"
#include "base/net/certificate.h"
#include "base/text.h"
#include "proto/node.pb.h"

namespace warmset::peer {
namespace {

absl::StatusOr<Network::Self> SelfOf(const node::Identity& identity) {
  Network::Self self{.authority = identity.authority(), .certificate = identity.certificate()};
  ASSIGN_OR_RETURN(const CertificateInfo facts, ReadCertificate(self.certificate));
  ASSIGN_OR_RETURN(self.node, NodeFromDnsName(facts.name));
  ASSIGN_OR_RETURN(self.tls,
                   TlsIdentity::Make(self.authority, self.certificate, identity.private_key()));
  return self;
}

}  // namespace

void Network::SetIdentity(const node::Identity& identity) {
  const std::shared_ptr<const Self> last = self();
  if (identity.certificate().empty() || (last && last->certificate == identity.certificate())) {
    return;
  }
  absl::StatusOr<Self> next = SelfOf(identity);
  if (!next.ok())
    return LogWarning("ignoring this node's invalid peer certificate: {}", Message(next.status()));
  const MutexLock lock(mutex_);
  self_ = std::make_shared<const Self>(*std::move(next));
}

std::shared_ptr<const Network::Self> Network::self() const {
  const MutexLock lock(mutex_);
  return self_;
}

std::shared_ptr<Link> Network::LinkTo(const std::string& node, const std::string& address) {
  const MutexLock lock(mutex_);
  if (std::shared_ptr<Link> link = links_[{node, address}].lock()) return link;
  std::erase_if(links_, [](const auto& entry) { return entry.second.expired(); });
  auto link =
      std::make_shared<Link>(node, std::bind_front(&Network::Dial, this, node, address), timeouts_);
  links_[{node, address}] = link;
  return link;
}

absl::StatusOr<std::unique_ptr<FrameChannel>> Network::Dial(const std::string& node,
                                                            const std::string& address,
                                                            const std::stop_token& stop) const {
  const std::shared_ptr<const Self> own = self();
  if (!own) return absl::UnavailableError("this node has no certificate yet");
  auto socket = TlsSocket::Connect(own->tls, address, timeouts_.silence, stop);
  RETURN_IF_ERROR(Annotate(socket.status(), "at {}", address));
  // The pod's address may have been reassigned to another node's pod.
  if (const std::string& name = (*socket)->peer_name(); name != DnsNameOfNode(node)) {
    return Error(Code::kUnavailable, "the address {} now belongs to {}", address, Quote(name));
  }
  return std::make_unique<FrameChannel>(*std::move(socket), timeouts_.silence);
}

}  // namespace warmset::peer
