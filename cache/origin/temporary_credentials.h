#pragma once

#include <functional>
#include <stop_token>
#include <utility>

#include "base/clock.h"
#include "base/config/credentials.h"
#include "base/mutex.h"
#include "base/threads.h"

namespace warmset::origin {

struct IssuedKeys {
  Credentials credentials;
  absl::Duration lifetime;  // From the moment they arrived.
};

// One attempt to get keys.  Unavailable: the issuer is down.  Unauthenticated: it refuses.
using KeyIssuer = std::function<absl::StatusOr<IssuedKeys>(const std::stop_token&)>;

// Keys that expire. The first use after half their life renews them in the background, so a slow or
// dead issuer holds nobody up while the old ones last. Safe to call from many threads.
class TemporaryKeys {
 public:
  TemporaryKeys(KeyIssuer issuer, Clock& clock) : issuer_(std::move(issuer)), clock_(clock) {}

  // Waits only if there are no live keys, and then for one attempt. The errors are the issuer's.
  absl::StatusOr<Credentials> Get(const std::stop_token& stop);

  // Says that the origin no longer takes `credentials`, which brings their renewal forward.
  void Refused(const Credentials& credentials);

 private:
  void Renew(const std::stop_token& stop);

  const KeyIssuer issuer_;
  Clock& clock_;

  Mutex mutex_;
  CondVar changed_;
  Credentials credentials_ ABSL_GUARDED_BY(mutex_);
  absl::Time usable_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time renew_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time answered_at_ ABSL_GUARDED_BY(mutex_);
  absl::Status answer_ ABSL_GUARDED_BY(mutex_);  // Of the last attempt.
  bool renewing_ ABSL_GUARDED_BY(mutex_) = false;
  ThreadGroup threads_;
};

}  // namespace warmset::origin
