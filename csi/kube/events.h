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

// Puts Events on claims and pods. Callers may say the same thing as often as they notice it: for
// each object and reason, repeats are dropped and the rest are rationed. Safe to call from many
// threads.
class EventRecorder {
 public:
  // Kubernetes forgets an Event after an hour, so one that is still true is then said again.
  static constexpr absl::Duration kRepeatAfter = absl::Minutes(30);
  static constexpr int kBurst = 5;
  static constexpr absl::Duration kRefill = absl::Minutes(2);

  EventRecorder(Api& api, Clock& clock, std::string component)
      : api_(api), clock_(clock), component_(std::move(component)) {}

  // A failure is logged, and the next call tries again.
  void Record(const ObjectRef& subject, const Event& event,
              std::string_view kind = "PersistentVolumeClaim");

 private:
  struct RateLimit {
    absl::Time full_at = absl::InfinitePast();  // When a whole burst will be allowed again.
    std::map<std::string, absl::Time> said;     // By message.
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
