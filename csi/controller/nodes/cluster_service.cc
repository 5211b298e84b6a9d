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
  NodeStream(Authority& authority, NodeSessionManager& fleet, const std::string& node_name,
             absl::Time expires)
      : authority_(authority),
        fleet_(fleet),
        node_name_(node_name),
        expires_(expires),
        session_(fleet.Connect(node_name, [this](std::optional<wire::NodeAssignment> orders) {
          Send(std::move(orders));
        })) {
    StartRead(&update_);
  }

 private:
  // TLS checks a certificate only as the connection is made.
  bool Expired() const { return absl::Now() > expires_; }

  void Send(std::optional<wire::NodeAssignment> orders) {
    const MutexLock lock(mutex_);
    if (!orders) return End("this replica does not lead");
    AddPasses(*orders);
    next_ = std::move(orders);
    WriteNext();
  }

  // They end with the certificate. A node that gets none does without the others.
  void AddPasses(wire::NodeAssignment& orders) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::map<std::string, std::string> passes;
    for (node::VolumeSpec& spec : *orders.mutable_volumes()) {
      if (!spec.has_circle()) continue;
      std::string& pass = passes[spec.id()] = passes_[spec.id()];
      if (pass.empty()) {
        pass = authority_.Issue({node_name_, spec.id(), spec.circle().dataset_id(), expires_})
                   .value_or("");
      }
      spec.mutable_circle()->set_pass(pass);
    }
    passes_ = std::move(passes);
  }

  // NodeAssignment are whole, so a slow node is sent only the newest.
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
    if (ok) fleet_.Receive(session_, std::exchange(update_, {}));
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
    fleet_.Disconnect(session_);
    delete this;
  }

  Authority& authority_;
  NodeSessionManager& fleet_;
  const std::string node_name_;
  const absl::Time expires_;
  wire::NodeUpdate update_;
  Mutex mutex_;  // Taken after the fleet's.
  std::optional<wire::NodeAssignment> writing_ ABSL_GUARDED_BY(mutex_);
  std::optional<wire::NodeAssignment> next_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::string> passes_ ABSL_GUARDED_BY(mutex_);  // By volume id.
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  const NodeSessionManager::SessionId session_;
};

class RefusedStream final : public Reactor {
 public:
  explicit RefusedStream(const absl::Status& cause) { Finish(ToGrpc(cause)); }

 private:
  void OnDone() override { delete this; }
};

class NodePort final : public Listener,
                       public wire::Controller::WithCallbackMethod_Sync<wire::Controller::Service> {
 public:
  NodePort(Authority& authority, NodeSessionManager& fleet)
      : authority_(authority), fleet_(fleet) {}

  absl::Status Listen(const std::string& address) {
    grpc::experimental::TlsServerCredentialsOptions tls(
        std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
            authority_.key_path(), authority_.certificate_path(), authority_.roots_path(),
            kFileCheckSeconds));
    tls.watch_root_certs();
    tls.watch_identity_key_cert_pairs();
    // Enroll is for a node that has no certificate. One that is shown must be good.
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

  absl::StatusOr<Reactor*> Admit(const grpc::AuthContext& peer) {
    const auto shown = peer.FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
    if (shown.empty()) return Error(Code::kUnauthenticated, "this call needs a node's certificate");
    ASSIGN_OR_RETURN(const CertificateInfo facts,
                     ReadCertificate({shown.front().data(), shown.front().size()}));
    ASSIGN_OR_RETURN(const std::string node_name, NodeFromDnsName(facts.name));
    LogInfo("{} has connected", node_name);
    return new NodeStream(authority_, fleet_, node_name, facts.expires);
  }

  Reactor* Sync(grpc::CallbackServerContext* context) override {
    const absl::StatusOr<Reactor*> stream = Admit(*context->auth_context());
    return stream.ok() ? *stream : new RefusedStream(stream.status());
  }
  using WithCallbackMethod_Sync::Sync;

  Authority& authority_;
  NodeSessionManager& fleet_;
  std::optional<RunningServer> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> ServeNodes(const std::string& address,
                                                     Authority& authority,
                                                     NodeSessionManager& fleet) {
  auto port = std::make_unique<NodePort>(authority, fleet);
  RETURN_IF_ERROR(port->Listen(address));
  return port;
}

}  // namespace warmset::csi
