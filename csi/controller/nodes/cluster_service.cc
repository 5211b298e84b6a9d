#include "csi/controller/nodes/cluster_service.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include "base/log.h"
#include "csi/common/rpc.h"
#include "proto/cluster.grpc.pb.h"

namespace warmset::csi {
namespace {

namespace wire = cluster::v1;

constexpr unsigned kFileCheckSeconds = 1;
constexpr char kExpired[] = "the node's certificate has expired";
constexpr char kEnded[] = "the stream has ended";

using Reactor = grpc::ServerBidiReactor<wire::NodeUpdate, wire::NodeAssignment>;

// One node's stream, which needs no thread of its own. It deletes itself, as gRPC expects.
class NodeStream final : public Reactor {
 public:
  NodeStream(Authority& authority, NodeSessionManager& sessions, const std::string& node_name,
             absl::Time expires)
      : authority_(authority),
        sessions_(sessions),
        node_name_(node_name),
        expires_(expires),
        session_id_(
            sessions.Connect(node_name, [this](std::optional<wire::NodeAssignment> assignment) {
              Send(std::move(assignment));
            })) {
    StartRead(&update_);
  }

 private:
  // TLS checks a certificate only when the connection is made, so the stream checks its expiry.
  bool Expired() const { return absl::Now() > expires_; }

  void Send(std::optional<wire::NodeAssignment> assignment) {
    const MutexLock lock(mutex_);
    if (!assignment) return End("this replica is not the leader");
    AddPeerTokens(*assignment);
    next_ = std::move(assignment);
    WriteNext();
  }

  // Peer tokens expire with the node's certificate. If a token cannot be issued, the node serves
  // that volume without its peers.
  void AddPeerTokens(wire::NodeAssignment& assignment) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::map<std::string, std::string> tokens;
    for (node::VolumeSpec& spec : *assignment.mutable_volumes()) {
      if (!spec.has_circle()) continue;
      std::string& token = tokens[spec.id()] = peer_tokens_[spec.id()];
      if (token.empty()) {
        token = authority_.Issue({node_name_, spec.id(), spec.circle().dataset_id(), expires_})
                    .value_or("");
      }
      spec.mutable_circle()->set_pass(token);
    }
    peer_tokens_ = std::move(tokens);
  }

  // Each assignment is complete, so a slow node is sent only the newest.
  void WriteNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (finished_ || writing_ || !next_) return;
    if (Expired()) return End(kExpired);
    writing_.swap(next_);
    StartWrite(&*writing_);
  }

  void End(const char* cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (std::exchange(finished_, true)) return;
    Finish({grpc::StatusCode::UNAVAILABLE, cause});
  }

  void OnReadDone(bool ok) override {
    ok = ok && !Expired();
    if (ok) sessions_.Receive(session_id_, std::exchange(update_, {}));
    const MutexLock lock(mutex_);
    if (!ok) End(Expired() ? kExpired : kEnded);
    if (!finished_) StartRead(&update_);
  }

  void OnWriteDone(bool ok) override {
    const MutexLock lock(mutex_);
    writing_.reset();
    if (!ok) End(kEnded);
    WriteNext();
  }

  void OnDone() override {
    sessions_.Disconnect(session_id_);
    delete this;
  }

  Authority& authority_;
  NodeSessionManager& sessions_;
  const std::string node_name_;
  const absl::Time expires_;
  wire::NodeUpdate update_;
  Mutex mutex_;  // Lock order: after NodeSessionManager's mutex.
  std::optional<wire::NodeAssignment> writing_ ABSL_GUARDED_BY(mutex_);
  std::optional<wire::NodeAssignment> next_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::string> peer_tokens_ ABSL_GUARDED_BY(mutex_);  // By volume id.
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  const NodeSessionManager::SessionId session_id_;
};

class RefusedStream final : public Reactor {
 public:
  explicit RefusedStream(const absl::Status& cause) { Finish(ToGrpc(cause)); }

 private:
  void OnDone() override { delete this; }
};

class ClusterService final
    : public Listener,
      public wire::Controller::WithCallbackMethod_Sync<wire::Controller::Service> {
 public:
  ClusterService(Authority& authority, NodeSessionManager& sessions)
      : authority_(authority), sessions_(sessions) {}

  absl::Status Listen(const std::string& address) {
    grpc::experimental::TlsServerCredentialsOptions tls(
        std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
            authority_.key_path(), authority_.certificate_path(), authority_.roots_path(),
            kFileCheckSeconds));
    tls.watch_root_certs();
    tls.watch_identity_key_cert_pairs();
    // A client certificate is optional, because a node calls Enroll without one. A certificate that
    // is presented must be valid.
    tls.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);

    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, grpc::experimental::TlsServerCredentials(tls));
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMilliseconds);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                               kKeepaliveMilliseconds / 2);
    builder.RegisterService(this);
    std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
    if (!server) return Error(Code::kUnavailable, "cannot listen at {}", address);
    server_.emplace(std::move(server));
    return absl::OkStatus();
  }

 private:
  grpc::Status Enroll(grpc::ServerContext* context, const wire::EnrollRequest* request,
                      wire::EnrollReply* reply) override {
    const absl::StatusOr<std::string> certificate =
        authority_.Enroll(request->token(), request->public_key_pem(), absl::Now());
    if (certificate.ok()) {
      reply->set_certificate_pem(*certificate);
      reply->set_lifetime_seconds(absl::ToInt64Seconds(authority_.lifetime()));
    } else {
      LogWarning("cannot enroll {}: {}", context->peer(), Message(certificate.status()));
    }
    return ToGrpc(certificate.status());
  }

  absl::StatusOr<Reactor*> OpenStream(const grpc::AuthContext& peer) {
    const auto certificates = peer.FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
    if (certificates.empty()) {
      return Error(Code::kUnauthenticated, "this call needs a node's certificate");
    }
    ASSIGN_OR_RETURN(const CertificateInfo info,
                     ReadCertificate({certificates.front().data(), certificates.front().size()}));
    ASSIGN_OR_RETURN(const std::string node_name, NodeFromDnsName(info.name));
    LogInfo("{} has connected", node_name);
    return new NodeStream(authority_, sessions_, node_name, info.expires);
  }

  Reactor* Sync(grpc::CallbackServerContext* context) override {
    const absl::StatusOr<Reactor*> stream = OpenStream(*context->auth_context());
    return stream.ok() ? *stream : new RefusedStream(stream.status());
  }
  using WithCallbackMethod_Sync::Sync;

  Authority& authority_;
  NodeSessionManager& sessions_;
  std::optional<RunningServer> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> ServeNodes(const std::string& address,
                                                     Authority& authority,
                                                     NodeSessionManager& sessions) {
  auto service = std::make_unique<ClusterService>(authority, sessions);
  RETURN_IF_ERROR(service->Listen(address));
  return service;
}

}  // namespace warmset::csi
