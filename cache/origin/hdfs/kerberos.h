#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <set>
#include <stop_token>
#include <string>

#include "base/status.h"

namespace warmset::origin {

// Holds one principal's Kerberos tickets for the HTTP services on some hosts. The tickets and the
// keytab stay in memory, separate from those of any other login. The system's krb5.conf describes
// the realm.
//
// After the first use, a background thread renews the tickets at half of their lifetime, and keeps
// the old ones while renewal fails. Safe to call from many threads.
class KerberosLogin {
 public:
  KerberosLogin(std::string principal, std::string keytab, std::set<std::string> hosts);
  ~KerberosLogin();
  KerberosLogin(const KerberosLogin&) = delete;
  KerberosLogin& operator=(const KerberosLogin&) = delete;

  // Returns the token that follows "Negotiate" in one request's Authorization header. Blocks on the
  // KDC only until the first login attempt ends.
  //   Unavailable: there is no valid ticket, and the KDC is unreachable.
  //   Unauthenticated: the KDC rejects the login, or the keytab does not match the principal.
  //   Cancelled: `stop` was requested.
  absl::StatusOr<std::string> Negotiate(const std::string& host, const std::stop_token& stop);

 private:
  class TicketStore;

  // Shared with the renewal thread, which may outlive this object.
  const std::shared_ptr<TicketStore> tickets_;
  std::once_flag started_;
  std::future<void> renewer_ended_;
};

}  // namespace warmset::origin
