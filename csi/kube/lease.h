#pragma once

#include <stop_token>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/mutex.h"
#include "csi/kube/api.h"

namespace warmset::kube {

struct LeaseOptions {
  std::string name_space;
  std::string name;
  std::string identity;
  absl::Duration duration;
  std::string address;  // This replica's address. Other replicas redirect nodes to it.
};

// Leader election among replicas. There is no fencing, so a leader's actions must be harmless if
// there are briefly two leaders. Any thread may call `held` and `LeaderAddress`; only one thread
// may call the other methods.
class Lease {
 public:
  Lease(Api& api, Clock& clock, LeaseOptions options)
      : api_(api), clock_(clock), options_(std::move(options)) {}

  bool held() const;

  // The address of another replica that recently held the lease. Empty if there is none.
  std::string LeaderAddress() const;

  // Keeps trying to acquire or renew the lease until `stop`, and then releases it.
  void Run(const std::stop_token& stop);

  // Acquires or renews the lease. Does nothing, and succeeds, if another replica holds it.
  absl::Status TryAcquireOrRenew();

  // Lets another replica take over at once.
  absl::Status Release();

 private:
  void HoldUntil(absl::Time time);
  void Follow(std::string address, absl::Time until);

  Api& api_;
  Clock& clock_;
  const LeaseOptions options_;
  // Expiry is measured on the local clock, from when the Lease was last seen to change.
  std::string seen_version_;
  absl::Time seen_at_;
  mutable Mutex mutex_;
  absl::Time held_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::string leader_address_ ABSL_GUARDED_BY(mutex_);
  absl::Time follow_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace warmset::kube
