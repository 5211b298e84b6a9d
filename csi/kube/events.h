#pragma once

#include <map>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/reason.h"
#include "csi/kube/api.h"
#include "csi/kube/objects.h"

namespace warmset::kube {

struct Event {
  std::string reason;  // One word, in CamelCase.
  std::string message;
  bool warning = true;
  // These two become annotations, if they are set.
  Reason error_reason = Reason::kNone;
  std::string node;

  bool operator==(const Event&) const = default;
};

// Records Events on claims and pods. Callers may report a condition every time they notice it: for
// each object and reason, duplicates are dropped and other messages are rate-limited. Safe to call
// from many threads.
class EventRecorder {
 public:
  // Kubernetes deletes an Event after an hour, so a duplicate is recorded again after this long.
  static constexpr absl::Duration kRepeatAfter = absl::Minutes(30);
  static constexpr int kBurst = 5;
  static constexpr absl::Duration kRefill = absl::Minutes(2);

  EventRecorder(Api& api, Clock& clock, std::string component)
      : api_(api), clock_(clock), component_(std::move(component)) {}

  // A failure is logged, and the next call tries again.
  void Record(const ObjectRef& target, const Event& event,
              std::string_view kind = "PersistentVolumeClaim");
  // On the claim or, for an inline volume, on its pod.
  void RecordFor(const Claim& claim, const Event& event) {
    claim.inline_in ? Record(*claim.inline_in, event, "Pod") : Record(claim.ref, event);
  }

 private:
  struct RateLimit {
    absl::Time full_at = absl::InfinitePast();      // When a full burst will be allowed again.
    std::map<std::string, absl::Time> recorded_at;  // When each message was last recorded.
  };

  bool Admit(const std::string& key, const std::string& message);

  Api& api_;
  Clock& clock_;
  const std::string component_;
  Mutex mutex_;
  std::map<std::string, RateLimit> limits_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_sweep_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace warmset::kube
