#include "csi/node/controller_client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <atomic>
#include <thread>
#include <vector>

#include "base/backoff.h"
#include "base/files.h"
#include "base/log.h"
#include "base/net/certificate.h"
#include "csi/common/driver.h"
#include "csi/common/rpc.h"
#include "csi/kube/objects.h"
#include "proto/cluster.grpc.pb.h"

namespace warmset::csi {
namespace {

namespace wire = cluster::v1;

constexpr absl::Duration kEnrollTimeout = absl::Seconds(10);
constexpr absl::Duration kMaxRetryDelay = absl::Milliseconds(1500);

// Packets to a dead leader's address may be dropped silently, so connecting needs a timeout.
constexpr int kConnectMilliseconds = 3000;

// How long a certificate is reused for new connections. While there is no leader, every node
// reconnects about once a second, and each enrollment costs a TokenReview.
constexpr absl::Duration kReuseFor = absl::Seconds(5);

struct Identity {
  node::Identity ForPeers() const {
    node::Identity identity;
    identity.set_authority(tls.pem_root_certs);
    identity.set_certificate(tls.pem_cert_chain);
    identity.set_private_key(tls.pem_private_key);
    return identity;
  }

  grpc::SslCredentialsOptions tls;
  absl::Time renew_at;
  absl::Time reuse_until;
};

std::unique_ptr<wire::Controller::Stub> Dial(const ControllerClientOptions& options,
                                             const std::string& address,
                                             const grpc::SslCredentialsOptions& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetSslTargetNameOverride(options.controller.substr(0, options.controller.rfind(':')));
  // Despite its name, this limits an attempt to connect.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kConnectMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  return wire::Controller::NewStub(
      grpc::CreateCustomChannel("dns:///" + address, grpc::SslCredentials(tls), arguments));
}

absl::StatusOr<Identity> Enroll(const ControllerClientOptions& options, kube::Api& api,
                                const std::stop_token& stop) {
  ASSIGN_OR_RETURN(kube::DataObject published,
                   kube::GetData(api, kube::DataObject::Kind::kConfigMap, options.name_space,
                                 options.authority));
  const std::string roots = published.data[kAuthorityCertificateKey];
  // With no roots given, gRPC would trust the system's roots.
  if (roots.empty())
    return Error(Code::kUnavailable, "the controller has not published its CA certificate yet");

  ASSIGN_OR_RETURN(const KeyPair keys, MakeKeyPair());
  ASSIGN_OR_RETURN(const std::string token, ReadFile(options.token_path));
  wire::EnrollRequest request;
  request.set_token(token);
  request.set_public_key_pem(keys.public_key);

  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + kEnrollTimeout));
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  wire::EnrollReply reply;
  RETURN_IF_ERROR(FromGrpc(Dial(options, options.controller, {.pem_root_certs = roots})
                               ->Enroll(&context, request, &reply)));
  const absl::Duration lifetime = absl::Seconds(reply.lifetime_seconds());
  LogInfo("the controller issued a certificate for {}", absl::FormatDuration(lifetime));
  const absl::Time now = Clock::Real().Now();
  return Identity{.tls = {roots, keys.private_key, reply.certificate_pem()},
                  .renew_at = now + lifetime * 2 / 3,
                  .reuse_until = now + std::min(kReuseFor, lifetime / 3)};
}

// Runs one Sync stream. Returns the leader's address if this replica redirects to it, or an empty
// string when it is time to renew the certificate.
absl::StatusOr<std::string> Sync(wire::Controller::Stub& stub, const Identity& identity,
                                 DesiredStateSync& state_sync, Backoff& backoff,
                                 const std::stop_token& stop) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + (identity.renew_at - Clock::Real().Now())));
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  const auto stream = stub.Sync(&context);
  std::atomic<bool> applied = false;
  std::vector<wire::Notice> unconfirmed;  // Sent to a replica that may not be the leader.
  std::string leader;
  {
    const std::jthread writer([&](const std::stop_token& ended) {
      for (std::uint64_t sent = 0; !ended.stop_requested();) {
        const auto update = state_sync.NextUpdate(sent, absl::Milliseconds(200));
        if (!update) continue;
        if (!applied)
          unconfirmed.insert(unconfirmed.end(), update->notices().begin(), update->notices().end());
        if (!stream->Write(*update)) return;
        sent = update->sequence();
      }
    });
    for (wire::NodeAssignment assignment; stream->Read(&assignment); backoff.Reset()) {
      leader = assignment.leader_address();
      if (!leader.empty()) {
        context.TryCancel();
        break;
      }
      applied = true;
      state_sync.ApplyAssignment(assignment, identity.ForPeers());
    }
  }
  if (!applied) {
    for (const wire::Notice& notice : unconfirmed) {
      state_sync.AddNotice(notice.volume_id(), notice.kind(), notice.message(),
                           ParseReason(notice.reason()));
    }
  }
  absl::Status status = FromGrpc(stream->Finish());
  if (!leader.empty() || status.ok() || absl::IsDeadlineExceeded(status)) return leader;
  return status;
}

// Calls the Service, and then the leader if that is another replica.
absl::Status SyncWithLeader(const ControllerClientOptions& options, const Identity& identity,
                            DesiredStateSync& state_sync, Backoff& backoff,
                            const std::stop_token& stop) {
  const auto sync = [&](const std::string& address) {
    return Sync(*Dial(options, address, identity.tls), identity, state_sync, backoff, stop);
  };
  ASSIGN_OR_RETURN(const std::string leader, sync(options.controller));
  if (leader.empty()) return absl::OkStatus();
  const absl::StatusOr<std::string> next = sync(leader);
  if (next.ok() && !next->empty()) return Error(Code::kUnavailable, "{} no longer leads", leader);
  return Annotate(next.status(), "the leader at {}", leader);
}

}  // namespace

void RunControllerClient(const ControllerClientOptions& options, kube::Api& api,
                         DesiredStateSync& state_sync, const std::stop_token& stop) {
  Clock& clock = Clock::Real();
  Backoff backoff(absl::Milliseconds(100), kMaxRetryDelay);
  absl::StatusOr<Identity> identity;
  absl::Status logged;
  do {
    if (!identity.ok() || clock.Now() >= identity->reuse_until) {
      identity = Enroll(options, api, stop);
    }
    const absl::Status status = identity.ok()
                                    ? SyncWithLeader(options, *identity, state_sync, backoff, stop)
                                    : identity.status();
    if (!status.ok() && !stop.stop_requested()) {
      state_sync.SetConnectionError(status);
      if (status != logged) LogWarning("no link to the controller: {}", Message(status));
    }
    logged = status;
  } while (clock.SleepFor(backoff.Next(), stop));
}

}  // namespace warmset::csi
