#include "csi/controller/webhook/https_server.h"

#include <httplib.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <atomic>
#include <thread>

#include "base/clock.h"
#include "base/config/units.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "base/threads.h"

// cpp-httplib speaks the HTTP. Its own SSLServer is not used: that keeps one certificate for life,
// gives idle connections the threads of a fixed pool, and fails on descriptors above 1023, which a
// controller with a stream from every node soon reaches.

namespace warmset::csi {
namespace {

// Longer than the API server's 90 s, so that it hangs up first, and never sends into a close.
constexpr int kIdleSeconds = 120;
constexpr int kStallSeconds = 10;
constexpr int kMaxConnections = 1024;
constexpr int kMaxKeptAlive = kMaxConnections / 2;

template <typename T>
void SetOption(int socket, int level, int name, const T& value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

class TlsStream : public httplib::Stream {
 public:
  TlsStream(SSL_CTX& context, int socket) : ssl_(SSL_new(&context), SSL_free), socket_(socket) {}

  bool Accept(const HttpsOptions& options) {
    SetOption(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
    SetOption(socket_, SOL_SOCKET, SO_RCVTIMEO, timeval{kStallSeconds, 0});
    SetOption(socket_, SOL_SOCKET, SO_SNDTIMEO, timeval{kStallSeconds, 0});
    SSL* ssl = ssl_.get();
    if (ssl == nullptr ||
        SSL_use_certificate_chain_file(ssl, options.certificate_path.c_str()) != 1 ||
        SSL_use_PrivateKey_file(ssl, options.key_path.c_str(), SSL_FILETYPE_PEM) != 1) {
      LogWarning("cannot load {} and its key", options.certificate_path);
      return false;
    }
    return SSL_set_fd(ssl, socket_) == 1 && SSL_accept(ssl) == 1;
  }

  // False if none comes. Reads fail once it has taken `max_bytes`, headers and all.
  bool AwaitRequest(std::size_t max_bytes) {
    allowance_ = max_bytes;
    pollfd readable{socket_, POLLIN, 0};
    return !broken_ &&
           (SSL_has_pending(ssl_.get()) == 1 || poll(&readable, 1, kIdleSeconds * 1000) == 1);
  }

  ssize_t read(char* into, std::size_t size) override {
    std::size_t got = 0;
    broken_ = broken_ || allowance_ == 0 ||
              SSL_read_ex(ssl_.get(), into, std::min(size, allowance_), &got) != 1;
    allowance_ -= got;
    return broken_ ? -1 : static_cast<ssize_t>(got);
  }

  ssize_t write(const char* from, std::size_t size) override {
    std::size_t sent = 0;
    broken_ = broken_ || SSL_write_ex(ssl_.get(), from, size, &sent) != 1;
    return broken_ ? -1 : static_cast<ssize_t>(sent);
  }

  bool is_readable() const override { return !broken_; }
  bool is_writable() const override { return !broken_; }
  void get_remote_ip_and_port(std::string&, int&) const override {}
  void get_local_ip_and_port(std::string&, int&) const override {}
  // The library asks only so as to refuse a high number.
  socket_t socket() const override { return INVALID_SOCKET; }

 private:
  const std::unique_ptr<SSL, decltype(&SSL_free)> ssl_;
  const int socket_;
  std::size_t allowance_ = 0;
  bool broken_ = false;
};

class AtOnce : public httplib::TaskQueue {
  void enqueue(std::function<void()> task) override { task(); }
  void shutdown() override {}
};

class HttpsServer : public Port, private httplib::Server {
 public:
  HttpsServer(HttpsOptions options, PostHandler handler)
      : options_(std::move(options)), handler_(std::move(handler)) {
    new_task_queue = [] { return new AtOnce; };
    set_socket_options([](int socket) { SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
    set_keep_alive_timeout(kIdleSeconds);
    Post(".*", [this](const httplib::Request&, httplib::Response& response,
                      const httplib::ContentReader& read) { Answer(read, response); });
  }

  ~HttpsServer() override {
    stop();
    if (accepting_.joinable()) accepting_.join();
    connections_.StopAndJoin();
  }

  absl::Status Start() {
    if (!context_ || SSL_CTX_set_min_proto_version(context_.get(), TLS1_2_VERSION) != 1) {
      return Error(Code::kInternal, "cannot set up TLS");
    }
    RETURN_IF_ERROR(Bind());
    ::listen(svr_sock_, SOMAXCONN);  // The library's backlog is 5.
    accepting_ = std::jthread([this] {
      if (!listen_after_bind()) LogWarning("no longer listening at {}", options_.listen);
    });
    // Until then, stop() would do nothing.
    while (!is_running() && svr_sock_ != INVALID_SOCKET) {
      Clock::Real().SleepFor(absl::Milliseconds(1), {});
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Bind() {
    const std::size_t colon = options_.listen.rfind(':');
    const auto number = ParseCount(options_.listen.substr(colon + 1), 10, UINT16_MAX);
    if (colon == std::string::npos || !number) {
      return Error(Code::kInvalidArgument, "{} is not HOST:PORT", Quote(options_.listen));
    }
    std::string host = options_.listen.substr(0, colon);
    std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
    const int port = static_cast<int>(*number);
    // The kernel may have no IPv6.
    if (bind_to_port(host, port) || (host == "::" && bind_to_port("0.0.0.0", port))) {
      return absl::OkStatus();
    }
    return ErrnoError("listen at {}", options_.listen);
  }

  bool process_and_close_socket(socket_t accepted) override {
    const auto socket = std::make_shared<Fd>(accepted);
    if (open_ >= kMaxConnections) return false;
    ++open_;
    connections_.Spawn([this, socket](const std::stop_token& stop) {
      Converse(socket->get(), stop);
      ::shutdown(socket->get(), SHUT_RDWR);
      --open_;
    });
    return true;
  }

  void Converse(int socket, const std::stop_token& stop) {
    // A request that has arrived still gets its reply.
    const std::stop_callback hang_up(stop, [socket] { ::shutdown(socket, SHUT_RD); });
    const auto plain = [](httplib::Request& request) {
      for (const char* name : {"Accept-Encoding", "Content-Encoding", "Content-Type"}) {
        request.headers.erase(name);
      }
    };
    TlsStream stream(*context_, socket);
    if (!stream.Accept(options_)) return;
    for (bool last = false; !last && stream.AwaitRequest(2 * options_.max_body_bytes);) {
      last = open_ > kMaxKeptAlive || stop.stop_requested();
      bool client_is_done = false;
      if (!process_request(stream, last, client_is_done, plain) || client_is_done) return;
    }
  }

  void Answer(const httplib::ContentReader& read, httplib::Response& response) const {
    std::string body;
    // What is over the limit is read and dropped, or the client would not get to see the refusal.
    const bool whole = read([&](const char* piece, std::size_t size) {
      if (body.size() <= options_.max_body_bytes) body.append(piece, size);
      return true;
    });
    if (!whole) return;
    if (body.size() > options_.max_body_bytes) {
      response.status = 413;
      response.set_content(
          "the request is over the limit of " + FormatBytes(options_.max_body_bytes), "text/plain");
    } else if (const absl::StatusOr<std::string> reply = handler_(body); reply.ok()) {
      response.set_content(*reply, "application/json");
    } else {
      response.status = 400;
      response.set_content(std::string(Message(reply.status())), "text/plain");
    }
  }

  const HttpsOptions options_;
  const PostHandler handler_;
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context_{SSL_CTX_new(TLS_server_method()),
                                                                   SSL_CTX_free};
  std::atomic<int> open_ = 0;
  ThreadGroup connections_;
  std::jthread accepting_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Port>> ServeHttps(const HttpsOptions& options, PostHandler handler) {
  auto server = std::make_unique<HttpsServer>(options, std::move(handler));
  RETURN_IF_ERROR(server->Start());
  return server;
}

}  // namespace warmset::csi
