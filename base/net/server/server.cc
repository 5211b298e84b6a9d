#include "base/net/server/server.h"

#include <gnutls/abstract.h>
#include <gnutls/gnutls.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <atomic>
#include <climits>
#include <exception>
#include <map>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/net/tls.h"

// libmicrohttpd handles HTTP, TLS and threads. This file handles two things itself:
// - Timeouts. The library restarts its timer on every byte, and busy-waits in the last second.
// - Accepting. The library busy-waits when the process is out of descriptors. And version 0.9.75
//   deadlocks if MHD_add_connection exceeds its connection limit, so we enforce the limit too.

namespace warmset::http {
namespace {

constexpr std::size_t kMaxHeaderBytes = 32 << 10;
constexpr char kTlsVersions[] = "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2";

// Our state for one of the library's connections. It is destroyed before the socket is closed.
class Connection {
 public:
  Connection(MHD_Connection* handle, const ServerOptions& options, const std::stop_token& stop)
      : options_(options),
        socket_(MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd),
        // Shut down only the read side, so a request that has arrived still gets its reply.
        on_stop_(stop, [this] { shutdown(socket_, SHUT_RD); }) {
    // The library sets this only for replies, and not for the TLS handshake.
    const int on = 1;
    setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    SetTimeout(options_.timeout);
  }

  ~Connection() {
    if (credentials_ != nullptr) gnutls_certificate_free_credentials(credentials_);
  }

  // If the files cannot be loaded, the handshake fails.
  void SetUpTls(gnutls_session_t session) {
    if (gnutls_certificate_allocate_credentials(&credentials_) < 0 ||
        gnutls_certificate_set_x509_key_file(credentials_, options_.certificate_path.c_str(),
                                             options_.key_path.c_str(), GNUTLS_X509_FMT_PEM) < 0 ||
        gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, credentials_) < 0) {
      LogWarning("cannot load {} and its key", options_.certificate_path);
    }
    gnutls_db_set_ptr(session, this);  // The library already uses gnutls_session_set_ptr.
    gnutls_handshake_set_hook_function(session, GNUTLS_HANDSHAKE_FINISHED, GNUTLS_HOOK_POST,
                                       OnHandshakeFinished);
  }

  void AwaitRequest() {
    body_.emplace();
    SetTimeout(options_.idle_timeout);
  }

  // The rest of a body that is too large is read and dropped, or the client would see a reset
  // connection and not the reply.
  void AppendToBody(std::string_view piece) {
    if (body_ && body_->size() + piece.size() > options_.max_body_bytes) body_.reset();
    if (body_) body_->append(piece);
  }

  const std::optional<std::string>& body() const { return body_; }

  void SetTimeout(absl::Duration timeout) {
    const MutexLock lock(mutex_);
    deadline_ = Clock::Real().Now() + timeout;
  }

  // The one method that other threads call while the connection's own thread runs.
  void DisconnectIfTimedOut() {
    const MutexLock lock(mutex_);
    if (Clock::Real().Now() > deadline_) shutdown(socket_, SHUT_RDWR);
  }

 private:
  static int OnHandshakeFinished(gnutls_session_t session, unsigned /*type*/, unsigned /*when*/,
                                 unsigned from_client, const gnutls_datum_t* /*message*/) {
    if (from_client != 0) static_cast<Connection*>(gnutls_db_get_ptr(session))->AwaitRequest();
    return 0;
  }

  const ServerOptions& options_;
  const int socket_;
  const std::stop_callback<std::function<void()>> on_stop_;
  gnutls_certificate_credentials_t credentials_ = nullptr;
  std::optional<std::string> body_ = std::string();
  Mutex mutex_;
  absl::Time deadline_ ABSL_GUARDED_BY(mutex_);
};

// The library requires a default for connections that have no certificate of their own.
int NoCertificate(gnutls_session_t, const gnutls_datum_t*, int, const gnutls_pk_algorithm_t*, int,
                  gnutls_pcert_st**, unsigned*, gnutls_privkey_t*) {
  return -1;
}

MHD_Result Send(MHD_Connection* handle, Reply reply, bool keep_alive) {
  const std::unique_ptr<MHD_Response, decltype(&MHD_destroy_response)> response(
      MHD_create_response_from_buffer(reply.body.size(), reply.body.data(), MHD_RESPMEM_MUST_COPY),
      MHD_destroy_response);
  if (!response) return MHD_NO;
  MHD_add_response_header(response.get(), "Content-Type", reply.content_type.c_str());
  if (!keep_alive) MHD_add_response_header(response.get(), "Connection", "close");
  return MHD_queue_response(handle, reply.status, response.get());
}

class Daemon : public Server {
 public:
  Daemon(ServerOptions options, Handler handler)
      : options_(std::move(options)), handler_(std::move(handler)) {}

  ~Daemon() override {
    acceptor_ = std::jthread();
    stop_.request_stop();
    AwaitNoConnections();  // MHD_stop_daemon would cut off the replies in progress.
    MHD_stop_daemon(daemon_);
  }

  absl::Status Start(Fd listener) {
    // Unlike select, poll works with descriptors above 1023.
    const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                           MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ITC |
                           (options_.certificate_path.empty() ? MHD_NO_FLAG : MHD_USE_TLS);
    // clang-format off
    daemon_ = MHD_start_daemon(flags, /*port=*/0, nullptr, nullptr, OnRequest, this,
        MHD_OPTION_NOTIFY_CONNECTION, OnConnection, this,
        MHD_OPTION_NOTIFY_COMPLETED, OnRequestEnded, nullptr,
        MHD_OPTION_CONNECTION_LIMIT, UINT_MAX,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, kMaxHeaderBytes,
        MHD_OPTION_HTTPS_PRIORITIES, kTlsVersions,
        MHD_OPTION_HTTPS_CERT_CALLBACK, NoCertificate,
        MHD_OPTION_END);
    // clang-format on
    if (daemon_ == nullptr) return Error(Code::kInternal, "cannot start an HTTP server");

    acceptor_ = std::jthread([this, listener = std::move(listener)](const std::stop_token& stop) {
      while (!stop.stop_requested()) Admit(AcceptTcp(listener, stop));
    });
    timer_ = std::jthread([this](const std::stop_token& stop) {
      while (Clock::Real().SleepFor(options_.timeout / 10, stop)) {
        const MutexLock lock(mutex_);
        for (auto& [handle, connection] : connections_) connection.DisconnectIfTimedOut();
      }
    });
    return absl::OkStatus();
  }

 private:
  void Admit(Fd socket) {
    if (!socket.valid() || open_ >= options_.max_connections) return;
    ++open_;
    const sockaddr unused{};
    if (MHD_add_connection(daemon_, socket.Release(), &unused, sizeof unused) != MHD_YES) --open_;
  }

  static void OnConnection(void* self, MHD_Connection* handle, void** /*context*/,
                           MHD_ConnectionNotificationCode event) {
    Daemon& daemon = *static_cast<Daemon*>(self);
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) return daemon.Remove(handle);
    Connection& connection = daemon.Add(handle);
    if (const auto* tls = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_GNUTLS_SESSION)) {
      connection.SetUpTls(static_cast<gnutls_session_t>(tls->tls_session));
    }
  }

  // Called after a request's headers, then with each piece of its body, then once more to reply.
  static MHD_Result OnRequest(void* self, MHD_Connection* handle, const char* path,
                              const char* method, const char* /*version*/, const char* piece,
                              std::size_t* piece_bytes, void** context) {
    Daemon& daemon = *static_cast<Daemon*>(self);
    auto* connection = static_cast<Connection*>(*context);
    if (connection == nullptr) {
      *context = connection = &daemon.Find(handle);
      connection->SetTimeout(daemon.options_.timeout);
      return MHD_YES;
    }
    if (*piece_bytes != 0) {
      connection->AppendToBody({piece, std::exchange(*piece_bytes, 0)});
      return MHD_YES;
    }
    connection->SetTimeout(absl::InfiniteDuration());
    Reply reply = daemon.Handle({method, path, connection->body(), daemon.stop_.get_token()});
    connection->SetTimeout(daemon.options_.timeout);
    return Send(handle, std::move(reply), daemon.MayKeepAlive());
  }

  static void OnRequestEnded(void* /*self*/, MHD_Connection* /*handle*/, void** context,
                             MHD_RequestTerminationCode /*reason*/) {
    static_cast<Connection*>(*context)->AwaitRequest();
  }

  // An exception must not pass through the library, which is C.
  Reply Handle(const Request& request) const {
    try {
      return handler_(request);
    } catch (const std::exception& error) {
      LogWarning("cannot answer an HTTP request: {}", error.what());
      return {.status = 500};
    }
  }

  Connection& Add(MHD_Connection* handle) {
    const MutexLock lock(mutex_);
    return connections_.try_emplace(handle, handle, options_, stop_.get_token()).first->second;
  }

  Connection& Find(MHD_Connection* handle) {
    const MutexLock lock(mutex_);
    return connections_.at(handle);
  }

  void Remove(MHD_Connection* handle) {
    const MutexLock lock(mutex_);
    connections_.erase(handle);
    --open_;
    removed_.NotifyAll();
  }

  bool MayKeepAlive() const { return open_ <= options_.max_kept_alive && !stop_.stop_requested(); }

  void AwaitNoConnections() {
    const MutexLock lock(mutex_);
    while (!connections_.empty()) removed_.Wait(mutex_);
  }

  const ServerOptions options_;
  const Handler handler_;
  std::stop_source stop_;
  std::atomic<int> open_ = 0;  // Includes connections that the library has yet to start.
  Mutex mutex_;                // Taken before a Connection's.
  CondVar removed_;
  std::map<MHD_Connection*, Connection> connections_ ABSL_GUARDED_BY(mutex_);
  MHD_Daemon* daemon_ = nullptr;
  std::jthread acceptor_;
  std::jthread timer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Serve(Fd listener, ServerOptions options, Handler handler) {
  auto daemon = std::make_unique<Daemon>(std::move(options), std::move(handler));
  RETURN_IF_ERROR(daemon->Start(std::move(listener)));
  return daemon;
}

}  // namespace warmset::http
