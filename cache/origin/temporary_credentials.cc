#include "cache/origin/temporary_credentials.h"

#include <algorithm>

#include "base/log.h"

namespace warmset::origin {
namespace {

// The least time before the next attempt, after one that failed or gave keys that are refused.
constexpr absl::Duration kPause = absl::Seconds(1);

// The rest of their life is left for requests on their way.
constexpr double kUsableShare = 0.9;

}  // namespace

absl::StatusOr<Credentials> TemporaryKeys::Get(const std::stop_token& stop) {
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
      RETURN_IF_ERROR(answer_);
      break;
    }
    changed_.Wait(mutex_);
  }
  return credentials_;
}

void TemporaryKeys::Refused(const Credentials& credentials) {
  const MutexLock lock(mutex_);
  if (credentials == credentials_) renew_at_ = std::min(renew_at_, answered_at_ + kPause);
}

void TemporaryKeys::Renew(const std::stop_token& stop) {
  absl::StatusOr<IssuedKeys> issued = issuer_(stop);
  const MutexLock lock(mutex_);
  answered_at_ = clock_.Now();
  if (issued.ok()) {
    credentials_ = std::move(issued->credentials);
    usable_until_ = answered_at_ + issued->lifetime * kUsableShare;
    renew_at_ = answered_at_ + issued->lifetime / 2;
  } else {
    renew_at_ = answered_at_ + kPause;
    // While the old keys last, no caller would hear of it.
    if (answer_.ok() && answered_at_ < usable_until_ && !stop.stop_requested()) {
      LogWarning("{}; will try again while the old ones last", Message(issued.status()));
    }
  }
  answer_ = issued.status();
  renewing_ = false;
  changed_.NotifyAll();
}

}  // namespace warmset::origin
