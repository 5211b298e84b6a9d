#include "csi/kube/events.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/text.h"
#include "csi/kube/well_known.h"

namespace warmset::kube {
namespace {

constexpr std::size_t kMaxMessageBytes = 1000;

// "DiskRecovered" for "DiskFault", and the reverse. Empty for a reason that is neither.
std::string OppositeOf(std::string_view reason) {
  using Pair = std::pair<const char*, const char*>;
  for (const auto& [suffix, opposite] : {Pair("Fault", "Recovered"), Pair("Recovered", "Fault")}) {
    if (reason.ends_with(suffix))
      return std::string(reason.substr(0, reason.rfind(suffix))) + opposite;
  }
  return "";
}

}  // namespace

bool EventRecorder::Admit(const std::string& key, const std::string& message) {
  const absl::Time now = clock_.Now();
  const auto stale = [&](const auto& record) { return record.second + kRepeatAfter <= now; };
  const MutexLock lock(mutex_);
  if (now >= next_sweep_) {
    std::erase_if(limits_, [&](const auto& entry) {
      return std::ranges::all_of(entry.second.recorded_at, stale);
    });
    next_sweep_ = now + kRepeatAfter;
  }
  RateLimit& limit = limits_[key];
  std::erase_if(limit.recorded_at, stale);
  const absl::Time full_at = std::max(limit.full_at, now) + kRefill;
  if (limit.recorded_at.contains(message) || full_at > now + kBurst * kRefill) return false;
  limit.full_at = full_at;
  limit.recorded_at[message] = now;
  return true;
}

void EventRecorder::Record(const ObjectRef& target, const Event& event, std::string_view kind) {
  const std::string key = target.uid + "/" + event.reason;
  const std::string message =
      Printable(std::string_view(event.message).substr(0, kMaxMessageBytes));
  if (!Admit(key, message)) return;
  {
    // After a recovery the same fault is news again, and so is the next recovery.
    const MutexLock lock(mutex_);
    const auto opposite = limits_.find(target.uid + "/" + OppositeOf(event.reason));
    if (opposite != limits_.end()) opposite->second.recorded_at.clear();
  }

  LogInfo("{} {}: {}: {}", kind, target.Key(), event.reason, message);
  const std::string now = FormatTimestamp(absl::Now());
  Json metadata = {{"generateName", target.name + "-"}};
  if (event.error_reason != Reason::kNone) {
    metadata["annotations"][kEventReasonKey] = ReasonName(event.error_reason);
  }
  if (!event.node.empty()) metadata["annotations"][kEventNodeKey] = event.node;
  const Json object = {{"metadata", metadata},
                       {"involvedObject",
                        {{"apiVersion", "v1"},
                         {"kind", kind},
                         {"namespace", target.name_space},
                         {"name", target.name},
                         {"uid", target.uid}}},
                       {"type", event.warning ? "Warning" : "Normal"},
                       {"reason", event.reason},
                       {"message", message},
                       {"source", {{"component", component_}}},
                       {"firstTimestamp", now},
                       {"lastTimestamp", now},
                       {"count", 1}};
  const absl::Status status =
      api_.Create(PathOf("/api/v1", target.name_space, "events"), object).status();
  if (status.ok()) return;
  LogWarning("cannot record an Event on {} {}: {}", kind, target.Key(), Message(status));
  const MutexLock lock(mutex_);
  limits_[key].recorded_at.erase(message);
}

}  // namespace warmset::kube
