#pragma once

#include <functional>
#include <stop_token>
#include <utility>

#include "base/clock.h"
#include "base/config/credentials.h"
#include "base/fiber.h"
#include "base/threads.h"

namespace warmset::origin {

struct IssuedCredentials {
  Credentials credentials;
  absl::Duration lifetime;  // Measured from when the credentials were received.
};

// Makes one attempt to get credentials.
//   Unavailable: the issuer is down.  Unauthenticated: the issuer rejects the request.
using CredentialsIssuer = std::function<absl::StatusOr<IssuedCredentials>(const std::stop_token&)>;

// Credentials that expire. The first use after half of their lifetime renews them in the
// background, so a slow or unavailable issuer blocks no caller while the old credentials are valid.
// Safe to call from many threads.
class TemporaryCredentials {
 public:
  TemporaryCredentials(CredentialsIssuer issuer, Clock& clock)
      : issuer_(std::move(issuer)), clock_(clock) {}

  // Blocks only if there are no valid credentials, and then for one attempt. Returns the issuer's
  // errors.
  absl::StatusOr<Credentials> Get(const std::stop_token& stop);

  // Reports that the origin rejected `credentials`, so that they are renewed early.
  void ReportRejected(const Credentials& credentials);

 private:
  void Renew(const std::stop_token& stop);

  const CredentialsIssuer issuer_;
  Clock& clock_;

  Mutex mutex_;
  FiberCondVar changed_;
  Credentials credentials_ ABSL_GUARDED_BY(mutex_);
  absl::Time usable_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time renew_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time last_attempt_at_ ABSL_GUARDED_BY(mutex_);
  absl::Status last_status_ ABSL_GUARDED_BY(mutex_);  // The result of the last attempt.
  bool renewing_ ABSL_GUARDED_BY(mutex_) = false;
  ThreadGroup threads_;
};

}  // namespace warmset::origin
