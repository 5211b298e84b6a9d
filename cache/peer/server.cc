#include "cache/peer/server.h"

#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "base/log.h"
#include "base/net/peer_token.h"
#include "cache/peer/listing_transfer.h"
#include "proto/peer.pb.h"

namespace warmset::peer {
namespace {

constexpr int kMaxConnections = 2048;
constexpr int kBusyListingTransfers = 4;
constexpr std::size_t kMaxTokensKept = 256;
constexpr absl::Duration kTimeout = absl::Seconds(10);

// Nodes that start together may hear of each other before they hear of the volume.
constexpr absl::Duration kOpensWithin = absl::Seconds(2);
constexpr absl::Duration kOpenPollInterval = absl::Milliseconds(20);

}  // namespace

class Server::Connection {
 public:
  Connection(Server& server, std::unique_ptr<TlsSocket> socket)
      : server_(server), wire_(std::make_shared<FrameChannel>(std::move(socket), kTimeout)) {}
  Connection(const Connection&) = delete;
  ~Connection() { wire_->Close(); }

  void Run(const std::stop_token& stop) {
    const std::stop_callback hang_up(stop, [this] { wire_->Close(); });
    for (v1::Request request; wire_->Receive(request).value_or(1) == 0;) {
      const absl::StatusOr<const Grant*> grant = Check(request.pass());
      if (!grant.ok() && !std::exchange(complained_, true)) {
        LogWarning("refusing {}: {}", wire_->peer_name(), Message(grant.status()));
      }
      if (request.has_want()) {
        ServeBlocks(request.want(), grant.value_or(nullptr));
      } else if (const absl::Status status = grant.ok() ? Serve(request, **grant) : grant.status();
                 !status.ok()) {
        Refuse(status, *wire_);
      }
    }
  }

 private:
  struct Grant {
    PeerToken pass;
    std::vector<std::string> roots;
  };

  absl::StatusOr<const Grant*> Check(const std::string& issued) {
    auto found = grants_.find(issued);
    if (found == grants_.end()) {
      ASSIGN_OR_RETURN(PeerToken pass, ReadPeerToken(server_.network_.self()->authority, issued));
      if (DnsNameOfNode(pass.node) != wire_->peer_name()) {
        return absl::PermissionDeniedError("the pass is another node's");
      }
      if (grants_.size() == kMaxTokensKept) grants_.clear();
      found = grants_.emplace(issued, Grant{std::move(pass)}).first;
    }
    Grant& grant = found->second;
    if (absl::Now() > grant.pass.expires)
      return absl::PermissionDeniedError("the pass has expired");
    if (grant.roots.empty()) grant.roots = server_.lookups_.roots_of(grant.pass.dataset_id);
    return &grant;
  }

  // `grant` may be null.
  void ServeBlocks(const v1::BlockRequest& want, const Grant* grant) {
    if (grant == nullptr) return server_.blocks_.Answer(want, {}, nullptr, wire_);
    const auto find = [&lookups = server_.lookups_,
                       id = grant->pass.volume_id](const v1::BlockRequest& wanted) {
      const std::optional<ServedVolume> open = lookups.find(id);
      const bool same_object = open && open->origin->Locate(wanted.key()) == wanted.location();
      return same_object ? open->fetcher : nullptr;
    };
    server_.blocks_.Answer(want, grant->roots, find, wire_);
  }

  absl::Status Serve(const v1::Request& request, const Grant& grant) {
    const bool waits = request.borrow().wait() || request.borrow().fresh();
    const absl::Time deadline = Clock::Real().Now() + kOpensWithin;
    std::optional<ServedVolume> open;
    do {
      open = server_.lookups_.find(grant.pass.volume_id);
    } while (!open && waits && Clock::Real().Now() < deadline &&
             Clock::Real().SleepFor(kOpenPollInterval, wire_->closed()));
    if (!open) return absl::NotFoundError("it does not have the volume open");

    if (request.has_vouch()) return AnswerVouch(*open->index, request.vouch(), *wire_);
    if (!request.has_borrow()) return absl::UnimplementedError("it is too old for this request");
    const auto may_wait = [&] { return open->client->IsSeniorTo(grant.pass.node); };
    // So a new listing spreads from node to node, and not from one to all.
    const absl::Cleanup count_out = [this] { --server_.listing_transfers_; };
    if (++server_.listing_transfers_ > kBusyListingTransfers && request.borrow().can_wait()) {
      return absl::UnavailableError("it is busy");
    }
    return SendListing(*open->index, *open->lister, request.borrow(), may_wait, *wire_);
  }

  Server& server_;
  const std::shared_ptr<FrameChannel> wire_;
  std::map<std::string, Grant> grants_;  // By the pass as it was issued.
  bool complained_ = false;
};

Server::Server(Fd listener, const Network& network, store::Store& store, Pool& buffers,
               Lookups lookups)
    : listener_(std::move(listener)),
      network_(network),
      lookups_(std::move(lookups)),
      blocks_(store, buffers, Clock::Real()) {
  threads_.Spawn(std::bind_front(&Server::Listen, this));
}

void Server::Listen(const std::stop_token& stop) {
  while (!network_.self()) {
    if (!Clock::Real().SleepFor(kOpenPollInterval, stop)) return;
  }
  for (Fd accepted; (accepted = AcceptTcp(listener_, stop)).valid();) {
    if (connections_ >= kMaxConnections) {
      accepted = Fd();
      continue;
    }
    ++connections_;
    threads_.Spawn(
        [this, tcp = std::make_shared<Fd>(std::move(accepted))](const std::stop_token& stop) {
          auto socket = TlsSocket::Accept(network_.self()->tls, std::move(*tcp), kTimeout, stop);
          if (socket.ok()) Connection(*this, *std::move(socket)).Run(stop);
          --connections_;
        });
  }
}

}  // namespace warmset::peer
