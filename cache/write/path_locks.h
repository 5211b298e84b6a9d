#pragma once

#include <list>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "base/mutex.h"

namespace warmset::writing {

// Locks on paths. Two changes run concurrently unless a path of one equals or contains a path of
// the other. Conflicting changes run in arrival order, so that uploads into a directory cannot
// starve its rename. Safe to call from many threads. It must outlive its guards.
class PathLocks {
 public:
  using Guard = std::shared_ptr<const void>;

  // Paths have no trailing slash, and the root's path is empty. Returns null if `stop` is requested
  // before the lock is acquired.
  Guard Lock(std::vector<std::string> paths, const std::stop_token& stop);

 private:
  Mutex mutex_;
  CondVar changed_;
  std::list<std::vector<std::string>> queue_ ABSL_GUARDED_BY(mutex_);  // Holders and waiters.
};

// Whether `path` is `directory` or is below it.
bool IsWithin(const std::string& path, const std::string& directory);

// Whether any path in one list equals or contains any path in the other.
bool PathsOverlap(const std::vector<std::string>& some, const std::vector<std::string>& others);

}  // namespace warmset::writing
