#pragma once

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>
#include <type_traits>

#include "base/backoff.h"
#include "base/clock.h"
#include "cache/origin/mutator.h"
#include "cache/write/intents.h"

namespace warmset::writing {

using origin::Attempt;

// Calls the volume's origin for the write path. It adds retries, the bandwidth limit, and the
// cleaning up after uploads. Safe to call from many threads.
class OriginClient {
 public:
  // `timeout` is how long to retry an unreachable origin.
  OriginClient(origin::Origin& origin, Intents& intents, Clock& clock, absl::Duration timeout)
      : origin_(origin), intents_(intents), clock_(clock), timeout_(timeout) {}

  origin::Origin& raw() const { return origin_; }
  absl::Duration timeout() const { return timeout_; }

  // Fails with EROFS if the origin is no longer writable.
  absl::StatusOr<origin::Mutator*> mutator() const;

  // There are none if the origin is no longer writable.
  origin::WriteFeatures FeaturesOf(const std::string& key) const;
  // Takes `copies_ranges` out of the features, for as long as this server runs.
  void NoteCopiesRefused() const { copies_refused_ = true; }

  // Calls `call` with the mutator and an attempt. Retries transient errors until the timeout has
  // passed since the first failure.
  template <typename Call>
  std::invoke_result_t<Call, origin::Mutator&, const Attempt&> WithRetries(Attempt attempt,
                                                                           const Call& call) const;

  // These make one attempt. Inspect returns nothing if the name does not exist.
  absl::StatusOr<std::optional<origin::Entry>> Inspect(const std::string& path, bool was_file,
                                                       const std::stop_token& stop) const;
  absl::StatusOr<origin::Entry> Put(const origin::Upload& upload, const Attempt& attempt) const;
  absl::StatusOr<std::string> PutPart(const origin::Upload& upload, std::size_t index,
                                      origin::ByteRange range, const std::stop_token& stop) const;

  // See Mutator::HasAtomicPreconditions. `directory` is empty or ends in a slash.
  absl::StatusOr<bool> HasAtomicPreconditions(const std::string& directory,
                                              const std::stop_token& stop) const;

  // Removes what a failed upload left at the origin, or else postpones the intent.
  void CleanUp(Intent intent, const std::stop_token& stop) const;

 private:
  origin::Origin& origin_;
  Intents& intents_;
  Clock& clock_;
  const absl::Duration timeout_;
  mutable std::atomic<bool> copies_refused_ = false;
};

template <typename Call>
std::invoke_result_t<Call, origin::Mutator&, const Attempt&> OriginClient::WithRetries(
    Attempt attempt, const Call& call) const {
  ASSIGN_OR_RETURN(origin::Mutator* const writable, mutator());
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(10));
  for (absl::Time deadline = absl::InfiniteFuture();; attempt.repeated = true) {
    auto result = call(*writable, attempt);
    absl::Status status;
    if constexpr (std::is_same_v<decltype(result), absl::Status>) {
      status = result;
    } else {
      status = result.status();
    }
    deadline = std::min(deadline, clock_.Now() + timeout_);
    if (!origin::IsTransient(status) || clock_.Now() >= deadline) return result;
    if (!clock_.SleepFor(backoff.Next(), attempt.stop)) return absl::CancelledError("stopped");
  }
}

// Whether a change that failed with `status` can still be finished later.
inline bool IsUnfinished(const absl::Status& status) {
  return origin::IsTransient(status) || absl::IsCancelled(status);
}

}  // namespace warmset::writing
