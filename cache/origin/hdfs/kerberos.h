#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <stop_token>
#include <string>
#include <thread>

#include "base/status.h"

namespace warmset::origin {

// One principal's tickets for the web servers on some hosts. They and the keytab stay in memory,
// apart from those of any other login. The realm is described by the system's krb5.conf.
//
// From the first use on, a thread gets new tickets whenever half of their life is over, and keeps
// the old ones while it cannot. Safe to call from many threads.
class KerberosLogin {
 public:
  KerberosLogin(std::string principal, std::string keytab, std::set<std::string> hosts);
  ~KerberosLogin();
  KerberosLogin(const KerberosLogin&) = delete;
  KerberosLogin& operator=(const KerberosLogin&) = delete;

  // What follows "Negotiate" in one request's header. Waits for the KDC only until its first
  // answer.
  //   Unavailable: there is no valid ticket, and the KDC is away.  Cancelled: `stop`.
  //   Unauthenticated: the KDC refuses, or the keytab does not fit the principal.
  absl::StatusOr<std::string> Negotiate(const std::string& host, const std::stop_token& stop);

 private:
  class Wallet;

  const std::shared_ptr<Wallet> wallet_;  // Shared with the thread, which may outlive this.
  std::once_flag started_;
  std::thread renewer_;
};

}  // namespace warmset::origin
