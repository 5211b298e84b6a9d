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

// An upload or a rename that has yet to be finished, or cleaned up after.
struct Intent : IntentRecord {
  std::uint64_t number = 0;  // Under which it is saved; 0 until there is a note to save.
  std::vector<index::PathHolds::Hold> holds;
};

// Saves intents, and keeps those that nobody is working on: what a server that died had begun, and
// what the origin was away for. Safe to call from many threads.
class Intents {
 public:
  Intents(const Staging& staging, index::PathHolds& holds) : staging_(staging), holds_(holds) {}

  // An attempt whose notes go into `intent`, which must outlive it.
  origin::Attempt AttemptAt(Intent& intent, origin::Attempt attempt) const;

  void Finish(const Intent& intent) const;
  void Postpone(Intent intent);

  // Takes one out of those that are postponed, if it is still there.
  std::optional<Intent> Claim(const std::string& key, const std::string& to);
  std::vector<IntentRecord> Postponed() const;
  std::optional<IntentRecord> RenameAcross(const std::vector<std::string>& paths) const;

 private:
  const Staging& staging_;
  index::PathHolds& holds_;
  mutable Mutex mutex_;
  std::list<Intent> postponed_ ABSL_GUARDED_BY(mutex_);
};

// A key, as a path: with no slash at its end.
inline std::string PathOfKey(const std::string& key) {
  return key.substr(0, key.size() - (key.ends_with('/') ? 1 : 0));
}

// Those that must be locked to see to it.
std::vector<std::string> PathsOf(const IntentRecord& record);

}  // namespace warmset::writing
