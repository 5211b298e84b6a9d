#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "cache/index/path_holds.h"
#include "cache/write/staging.h"

namespace warmset::writing {

// An upload or a rename that still has to be finished or cleaned up.
struct Intent : IntentRecord {
  std::uint64_t number = 0;  // Names the saved record. 0 until there is a note to save.
  std::vector<index::PathHolds::Hold> holds;
};

// Saves intents to disk, and queues the postponed ones: those that a crashed server began, and
// those that could not finish because the origin was unreachable. Safe to call from many threads.
class Intents {
 public:
  Intents(const Staging& staging, index::PathHolds& holds) : staging_(staging), holds_(holds) {}

  // Returns `attempt`, set up to save its notes in `intent`. `intent` must outlive the result.
  origin::Attempt AttemptFor(Intent& intent, origin::Attempt attempt) const;

  void Finish(const Intent& intent) const;
  void Postpone(Intent intent);

  // Removes a postponed intent from the queue and returns it. Returns nothing if it is not queued.
  std::optional<Intent> Take(const std::string& key, const std::string& to);
  std::vector<IntentRecord> Postponed() const;
  std::optional<IntentRecord> FindOverlappingRename(const std::vector<std::string>& paths) const;

 private:
  const Staging& staging_;
  index::PathHolds& holds_;
  mutable Mutex mutex_;
  std::list<Intent> postponed_ ABSL_GUARDED_BY(mutex_);
};

// Converts a key to a path by removing any trailing slash.
inline std::string PathOfKey(const std::string& key) {
  return key.substr(0, key.size() - (key.ends_with('/') ? 1 : 0));
}

// The paths that must be locked to finish the intent.
std::vector<std::string> PathsOf(const IntentRecord& record);

}  // namespace warmset::writing
