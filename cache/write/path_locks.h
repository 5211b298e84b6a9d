#pragma once

#include <list>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "base/mutex.h"

namespace warmset::writing {

// Lets changes go on side by side unless a path of one is a path of the other, or lies in it. Those
// take turns in the order in which they came, so a directory's rename is not starved by uploads
// into it. Safe to call from many threads; it must outlive what it hands out.
class PathLocks {
 public:
  using Guard = std::shared_ptr<const void>;

  // Paths have no slash at the end, and the root's is empty. Null if `stop` comes first.
  Guard Lock(std::vector<std::string> paths, const std::stop_token& stop);

 private:
  Mutex mutex_;
  CondVar changed_;
  std::list<std::vector<std::string>> queue_ ABSL_GUARDED_BY(mutex_);  // Holders and waiters.
};

// Whether `path` is `directory`, or lies in it.
bool IsWithin(const std::string& path, const std::string& directory);

// Whether that holds of any of `some` and any of `others`, one way or the other.
bool Clash(const std::vector<std::string>& some, const std::vector<std::string>& others);

}  // namespace warmset::writing
