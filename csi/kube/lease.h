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
  std::string address;  // Where this replica can be reached, for the others to pass on.
};

// Elects one of several replicas. It does not fence: what a leader does must be harmless if, for a
// moment, there are two. Any thread may call `held` and `LeaderAddress`; one thread calls the rest.
class Lease {
 public:
  Lease(Api& api, Clock& clock, LeaseOptions options)
      : api_(api), clock_(clock), options_(std::move(options)) {}

  bool held() const;

  // That of another replica, which was lately seen to lead. Otherwise it is empty.
  std::string LeaderAddress() const;

  // Contends until `stop`, and then resigns.
  void Run(const std::stop_token& stop);

  // Takes or renews the lease, unless another replica is keeping it.
  absl::Status TryAcquireOrRenew();

  // Lets another replica take over at once.
  absl::Status Release();

 private:
  void HoldUntil(absl::Time time);
  void Follow(std::string address, absl::Time until);

  Api& api_;
  Clock& clock_;
  const LeaseOptions options_;
  // Expiry is counted on our own clock, from when the record was last seen to change.
  std::string seen_version_;
  absl::Time seen_at_;
  mutable Mutex mutex_;
  absl::Time held_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::string leader_address_ ABSL_GUARDED_BY(mutex_);
  absl::Time follow_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace warmset::kube
