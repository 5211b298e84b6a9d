#pragma once

// TCP with mutual TLS 1.3: both ends present a certificate from the same authority.
//
// An address is "10.0.0.7:9444" or "[fd00::7]:9444", never a host name. Every connection failure,
// including end of stream, is Unavailable.

#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "base/fd.h"
#include "base/mutex.h"
#include "base/status.h"

struct ssl_ctx_st;
struct ssl_st;

namespace warmset {

// Our certificate and key, and the authority that we trust. Cheap to copy.
class TlsIdentity {
 public:
  // All three are PEM.
  static absl::StatusOr<TlsIdentity> Make(const std::string& authority,
                                          const std::string& certificate,
                                          const std::string& private_key);

 private:
  friend class TlsSocket;
  std::shared_ptr<ssl_ctx_st> context_;
};

// One thread may write while another reads. A call fails if no byte is transferred for `timeout`.
class TlsSocket {
 public:
  static absl::StatusOr<std::unique_ptr<TlsSocket>> Connect(const TlsIdentity& identity,
                                                            const std::string& address,
                                                            absl::Duration timeout,
                                                            const std::stop_token& stop);
  // For a socket from AcceptTcp.
  static absl::StatusOr<std::unique_ptr<TlsSocket>> Accept(const TlsIdentity& identity, Fd socket,
                                                           absl::Duration timeout,
                                                           const std::stop_token& stop);
  ~TlsSocket();

  // The DNS name in the other end's certificate.
  const std::string& peer_name() const { return peer_name_; }

  // Fills all of `out`.
  absl::Status Read(std::span<char> out, absl::Duration timeout);
  absl::Status Write(std::span<const char> bytes, absl::Duration timeout);

  // Makes any Read or Write in progress on another thread fail, and all later ones.
  void Shutdown() const;

 private:
  TlsSocket(const TlsIdentity& identity, Fd socket);

  absl::Status Handshake(int (*step)(ssl_st*), absl::Duration timeout, const std::stop_token& stop);
  template <typename Step>
  absl::Status Drive(absl::Duration timeout, Step step);

  const Fd socket_;
  Mutex mutex_;  // Never held while waiting for the socket.
  ssl_st* const ssl_ ABSL_PT_GUARDED_BY(mutex_);
  std::string peer_name_;
};

// Port 0 picks any free port.
absl::StatusOr<Fd> ListenTcp(const std::string& address);

// As ListenTcp, but the host may be a name. "[::]" is every address of both IPv6 and IPv4, or of
// IPv4 alone if the kernel has no IPv6.
absl::StatusOr<Fd> ListenTcpByName(const std::string& address);

absl::StatusOr<std::string> AddressOf(const Fd& listener);

// Returns the next connection, or an invalid Fd once `stop` is requested.
Fd AcceptTcp(const Fd& listener, const std::stop_token& stop);

}  // namespace warmset
