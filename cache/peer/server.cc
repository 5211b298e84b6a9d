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
constexpr std::size_t kMaxCachedTokens = 256;
constexpr absl::Duration kTimeout = absl::Seconds(10);

// How long a listing request waits for the volume to open. When nodes start together, a peer's
// request may arrive before this node has opened the volume.
constexpr absl::Duration kVolumeOpenTimeout = absl::Seconds(2);
constexpr absl::Duration kOpenPollInterval = absl::Milliseconds(20);

}  // namespace

class Server::Connection {
 public:
  Connection(Server& server, std::unique_ptr<TlsSocket> socket)
      : server_(server), channel_(std::make_shared<FrameChannel>(std::move(socket), kTimeout)) {}
  Connection(const Connection&) = delete;
  ~Connection() { channel_->Close(); }

  void Run(const std::stop_token& stop) {
    const std::stop_callback close_on_stop(stop, [this] { channel_->Close(); });
    for (v1::Request request; channel_->Receive(request).value_or(1) == 0;) {
      const absl::StatusOr<const Grant*> grant = Authorize(request.pass());
      if (!grant.ok() && !std::exchange(refusal_logged_, true)) {
        LogWarning("refusing {}: {}", channel_->peer_name(), Message(grant.status()));
      }
      if (request.has_want()) {
        ServeBlocks(request.want(), grant.value_or(nullptr));
      } else if (const absl::Status status =
                     grant.ok() ? ServeIndex(request, **grant) : grant.status();
                 !status.ok()) {
        SendRefusal(status, *channel_);
      }
    }
  }

 private:
  struct Grant {
    PeerToken token;
    std::vector<std::string> roots;
  };

  absl::StatusOr<const Grant*> Authorize(const std::string& encoded) {
    auto found = grants_.find(encoded);
    if (found == grants_.end()) {
      ASSIGN_OR_RETURN(PeerToken token, ReadPeerToken(server_.network_.self()->authority, encoded));
      if (DnsNameOfNode(token.node) != channel_->peer_name()) {
        return absl::PermissionDeniedError("the peer token was issued to another node");
      }
      if (grants_.size() == kMaxCachedTokens) grants_.clear();
      found = grants_.emplace(encoded, Grant{std::move(token)}).first;
    }
    Grant& grant = found->second;
    if (absl::Now() > grant.token.expires)
      return absl::PermissionDeniedError("the peer token has expired");
    if (grant.roots.empty()) grant.roots = server_.lookups_.roots_of(grant.token.dataset_id);
    return &grant;
  }

  // `grant` may be null.
  void ServeBlocks(const v1::BlockRequest& request, const Grant* grant) {
    if (grant == nullptr) return server_.blocks_.Serve(request, {}, nullptr, channel_);
    const auto find = [&lookups = server_.lookups_,
                       id = grant->token.volume_id](const v1::BlockRequest& requested) {
      const std::optional<ServedVolume> open = lookups.find(id);
      const bool same_object =
          open && open->origin->Locate(requested.key()) == requested.location();
      return same_object ? open->fetcher : nullptr;
    };
    server_.blocks_.Serve(request, grant->roots, find, channel_);
  }

  absl::Status ServeIndex(const v1::Request& request, const Grant& grant) {
    const bool waits = request.borrow().wait() || request.borrow().fresh();
    const absl::Time deadline = Clock::Real().Now() + kVolumeOpenTimeout;
    std::optional<ServedVolume> open;
    do {
      open = server_.lookups_.find(grant.token.volume_id);
    } while (!open && waits && Clock::Real().Now() < deadline &&
             Clock::Real().SleepFor(kOpenPollInterval, channel_->closed()));
    if (!open) return absl::NotFoundError("the peer does not have the volume open");

    if (request.has_vouch()) return ServeCredentialCheck(*open->index, request.vouch(), *channel_);
    if (!request.has_borrow())
      return absl::UnimplementedError("the peer's release does not support this request");
    const auto may_wait = [&] { return open->client->IsOlderThan(grant.token.node); };
    // A busy node refuses requests that will be retried, so that a new listing spreads through many
    // nodes instead of from one node to all.
    const absl::Cleanup end_transfer = [this] { --server_.listing_transfers_; };
    if (++server_.listing_transfers_ > kBusyListingTransfers && request.borrow().can_wait()) {
      return absl::UnavailableError("the peer is busy sending other listings");
    }
    return SendListing(*open->index, *open->lister, request.borrow(), may_wait, *channel_);
  }

  Server& server_;
  const std::shared_ptr<FrameChannel> channel_;
  std::map<std::string, Grant> grants_;  // Keyed by the encoded token.
  bool refusal_logged_ = false;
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
