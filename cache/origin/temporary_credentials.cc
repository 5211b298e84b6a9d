#include "cache/origin/temporary_credentials.h"

#include <algorithm>

#include "base/log.h"

namespace warmset::origin {
namespace {

// The minimum delay before the next attempt, after one that failed or whose credentials were
// rejected.
constexpr absl::Duration kRenewalRetryDelay = absl::Seconds(1);

// Credentials are used for this fraction of their lifetime. The rest is a margin for requests in
// flight.
constexpr double kUsableFraction = 0.9;

}  // namespace

absl::StatusOr<Credentials> TemporaryCredentials::Get(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] {
    const MutexLock lock(mutex_);
    changed_.NotifyAll();
  });
  const MutexLock lock(mutex_);
  const absl::Time now = clock_.Now();
  if (now >= renew_at_ && !std::exchange(renewing_, true)) {
    threads_.Spawn([this](const std::stop_token& closing) { Renew(closing); });
  }
  while (now >= usable_until_) {
    if (stop.stop_requested()) return Error(Code::kCancelled, "it was cancelled");
    if (!renewing_) {
      RETURN_IF_ERROR(last_status_);
      break;
    }
    changed_.Wait(mutex_);
  }
  return credentials_;
}

void TemporaryCredentials::ReportRejected(const Credentials& credentials) {
  const MutexLock lock(mutex_);
  if (credentials == credentials_)
    renew_at_ = std::min(renew_at_, last_attempt_at_ + kRenewalRetryDelay);
}

void TemporaryCredentials::Renew(const std::stop_token& stop) {
  absl::StatusOr<IssuedCredentials> issued = issuer_(stop);
  const MutexLock lock(mutex_);
  last_attempt_at_ = clock_.Now();
  if (issued.ok()) {
    credentials_ = std::move(issued->credentials);
    usable_until_ = last_attempt_at_ + issued->lifetime * kUsableFraction;
    renew_at_ = last_attempt_at_ + issued->lifetime / 2;
  } else {
    renew_at_ = last_attempt_at_ + kRenewalRetryDelay;
    // Log the failure, because no caller sees it while the old credentials are valid.
    if (last_status_.ok() && last_attempt_at_ < usable_until_ && !stop.stop_requested()) {
      LogWarning("{}; will retry, and use the current credentials until they expire",
                 Message(issued.status()));
    }
  }
  last_status_ = issued.status();
  renewing_ = false;
  changed_.NotifyAll();
}

}  // namespace warmset::origin
