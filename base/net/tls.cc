#include "base/net/tls.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <cstdint>

#include "absl/strings/numbers.h"
#include "base/clock.h"
#include "base/net/openssl.h"
#include "base/text.h"

namespace warmset {
namespace {

using openssl::Failure;
using openssl::FromPem;

using Endpoint = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

// Null if `address` is not HOST:PORT, or if the host is unknown.
Endpoint Resolve(const std::string& address, int flags) {
  const std::size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  std::uint32_t port = 0;  // getaddrinfo would wrap one that is too large.
  if (colon == std::string::npos || !absl::SimpleAtoi(address.substr(colon + 1), &port) ||
      port > UINT16_MAX ||
      getaddrinfo(host.c_str(), address.c_str() + colon + 1, &hints, &found) != 0) {
    return {nullptr, freeaddrinfo};
  }
  return {found, freeaddrinfo};
}

absl::StatusOr<Endpoint> Parse(const std::string& address) {
  Endpoint endpoint = Resolve(address, AI_NUMERICHOST);
  if (!endpoint) return Error(Code::kInvalidArgument, "{} is not IP:PORT", Quote(address));
  return endpoint;
}

Fd OpenSocket(const addrinfo& endpoint) {
  return Fd(socket(endpoint.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void SetOption(const Fd& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

absl::StatusOr<Fd> ListenAt(const addrinfo& endpoint, const std::string& address) {
  Fd listener = OpenSocket(endpoint);
  SetOption(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  if (endpoint.ai_family == AF_INET6) SetOption(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(listener.get(), endpoint.ai_addr, endpoint.ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return ErrnoError("listen at {}", address);
  }
  return listener;
}

absl::Status UnavailableFromErrno(std::string_view action) {
  return absl::UnavailableError(ErrnoError("{}", action).message());
}

}  // namespace

absl::StatusOr<TlsIdentity> TlsIdentity::Make(const std::string& authority,
                                              const std::string& certificate,
                                              const std::string& private_key) {
  ASSIGN_OR_RETURN(const auto root, FromPem(PEM_read_bio_X509, authority, "the authority"));
  ASSIGN_OR_RETURN(const auto own, FromPem(PEM_read_bio_X509, certificate, "the certificate"));
  ASSIGN_OR_RETURN(const auto key, FromPem(PEM_read_bio_PrivateKey, private_key, "the key"));
  TlsIdentity identity;
  identity.context_ = {SSL_CTX_new(TLS_method()), SSL_CTX_free};
  SSL_CTX* context = identity.context_.get();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root.get()) != 1 ||
      SSL_CTX_use_certificate(context, own.get()) != 1 ||
      SSL_CTX_use_PrivateKey(context, key.get()) != 1 ||
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1) {
    return Failure(Code::kInvalidArgument, "set up TLS");
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_num_tickets(context, 0);  // No resumption, so certificates are always verified.
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_read_ahead(context, 1);
  std::signal(SIGPIPE, SIG_IGN);  // OpenSSL writes with write(2).
  return identity;
}

TlsSocket::TlsSocket(const TlsIdentity& identity, Fd socket)
    : socket_(std::move(socket)), ssl_(SSL_new(identity.context_.get())) {
  SetOption(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
}

TlsSocket::~TlsSocket() { SSL_free(ssl_); }

absl::StatusOr<std::unique_ptr<TlsSocket>> TlsSocket::Connect(const TlsIdentity& identity,
                                                              const std::string& address,
                                                              absl::Duration timeout,
                                                              const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Endpoint endpoint, Parse(address));
  Fd socket = OpenSocket(*endpoint);
  if (!socket.valid() || (connect(socket.get(), endpoint->ai_addr, endpoint->ai_addrlen) != 0 &&
                          errno != EINPROGRESS)) {
    return UnavailableFromErrno("connect");
  }
  std::unique_ptr<TlsSocket> connected(new TlsSocket(identity, std::move(socket)));
  RETURN_IF_ERROR(connected->Handshake(SSL_connect, timeout, stop));
  return connected;
}

absl::StatusOr<std::unique_ptr<TlsSocket>> TlsSocket::Accept(const TlsIdentity& identity, Fd socket,
                                                             absl::Duration timeout,
                                                             const std::stop_token& stop) {
  std::unique_ptr<TlsSocket> accepted(new TlsSocket(identity, std::move(socket)));
  RETURN_IF_ERROR(accepted->Handshake(SSL_accept, timeout, stop));
  return accepted;
}

// Repeats an OpenSSL call until it returns 1, and waits for the socket between attempts.
template <typename Step>
absl::Status TlsSocket::Drive(absl::Duration timeout, Step step) {
  const absl::Time deadline = Clock::Real().Now() + timeout;
  while (true) {
    int error = 0;
    {
      const MutexLock lock(mutex_);
      ERR_clear_error();
      errno = 0;
      const int result = step();
      if (result == 1) return absl::OkStatus();
      error = SSL_get_error(ssl_, result);
    }
    if (error == SSL_ERROR_SSL) return Failure(Code::kUnavailable, "communicate over TLS");
    if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) {
      return errno == 0 ? absl::UnavailableError("the connection was closed")
                        : UnavailableFromErrno("use the connection");
    }
    const absl::Duration left = deadline - Clock::Real().Now();
    pollfd ready{socket_.get(),
                 static_cast<short>(error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT)};
    if (left <= absl::ZeroDuration() ||
        poll(&ready, 1, static_cast<int>(absl::ToInt64Milliseconds(left)) + 1) == 0) {
      return Error(Code::kUnavailable, "timed out: no data was transferred for {}",
                   absl::FormatDuration(timeout));
    }
  }
}

absl::Status TlsSocket::Handshake(int (*step)(SSL*), absl::Duration timeout,
                                  const std::stop_token& stop) {
  if (ssl_ == nullptr || SSL_set_fd(ssl_, socket_.get()) != 1) {
    return Failure(Code::kUnavailable, "set up TLS");
  }
  const std::stop_callback on_stop(stop, [this] { Shutdown(); });
  RETURN_IF_ERROR(Drive(timeout, [&] { return step(ssl_); }));
  peer_name_ = openssl::NameIn(*SSL_get0_peer_certificate(ssl_));
  return absl::OkStatus();
}

absl::Status TlsSocket::Read(std::span<char> out, absl::Duration timeout) {
  for (std::size_t got = 0; !out.empty(); out = out.subspan(got)) {
    RETURN_IF_ERROR(
        Drive(timeout, [&] { return SSL_read_ex(ssl_, out.data(), out.size(), &got); }));
  }
  return absl::OkStatus();
}

absl::Status TlsSocket::Write(std::span<const char> bytes, absl::Duration timeout) {
  for (std::size_t sent = 0; !bytes.empty(); bytes = bytes.subspan(sent)) {
    RETURN_IF_ERROR(
        Drive(timeout, [&] { return SSL_write_ex(ssl_, bytes.data(), bytes.size(), &sent); }));
  }
  return absl::OkStatus();
}

void TlsSocket::Shutdown() const { shutdown(socket_.get(), SHUT_RDWR); }

absl::StatusOr<Fd> ListenTcp(const std::string& address) {
  ASSIGN_OR_RETURN(const Endpoint endpoint, Parse(address));
  return ListenAt(*endpoint, address);
}

absl::StatusOr<Fd> ListenTcpByName(const std::string& address) {
  const Endpoint endpoints = Resolve(address, /*flags=*/0);
  if (!endpoints) return Error(Code::kInvalidArgument, "{} is not HOST:PORT", Quote(address));
  absl::StatusOr<Fd> listener;
  for (const addrinfo* next = endpoints.get(); next && !listener.ok(); next = next->ai_next) {
    listener = ListenAt(*next, address);
  }
  if (!listener.ok() && address.starts_with("[::]:")) {
    ASSIGN_OR_RETURN(const Endpoint ipv4, Parse("0.0.0.0" + address.substr(address.rfind(':'))));
    return ListenAt(*ipv4, address);
  }
  return listener;
}

absl::StatusOr<std::string> AddressOf(const Fd& listener) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getsockname(listener.get(), address, &size) != 0 ||
      getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return ErrnoError("get a socket's address");
  }
  return storage.ss_family == AF_INET6 ? fmt::format("[{}]:{}", host.data(), port.data())
                                       : fmt::format("{}:{}", host.data(), port.data());
}

Fd AcceptTcp(const Fd& listener, const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [&] { shutdown(listener.get(), SHUT_RDWR); });
  while (!stop.stop_requested()) {
    pollfd ready{listener.get(), POLLIN};
    poll(&ready, 1, -1);
    Fd accepted(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (accepted.valid()) return accepted;
    Clock::Real().SleepFor(absl::Milliseconds(10), stop);  // Probably out of descriptors.
  }
  return {};
}

}  // namespace warmset
