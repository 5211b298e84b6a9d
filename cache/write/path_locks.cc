#include "cache/write/path_locks.h"

#include <algorithm>

namespace warmset::writing {

bool PathsOverlap(const std::vector<std::string>& some, const std::vector<std::string>& others) {
  return std::ranges::any_of(some, [&](const std::string& a) {
    return std::ranges::any_of(
        others, [&](const std::string& b) { return IsWithin(a, b) || IsWithin(b, a); });
  });
}

bool IsWithin(const std::string& path, const std::string& directory) {
  return path.starts_with(directory) &&
         (directory.empty() || path.size() == directory.size() || path[directory.size()] == '/');
}

PathLocks::Guard PathLocks::Lock(std::vector<std::string> paths, const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] {
    const MutexLock lock(mutex_);
    changed_.NotifyAll();
  });
  Guard guard;  // Declared before `lock`, because releasing the guard takes the mutex.
  const MutexLock lock(mutex_);
  const auto own = queue_.insert(queue_.end(), std::move(paths));
  guard = {this, [this, own](const void*) {
             const MutexLock repeated(mutex_);
             queue_.erase(own);
             changed_.NotifyAll();
           }};
  while (std::any_of(queue_.begin(), own,
                     [&](const auto& earlier) { return PathsOverlap(earlier, *own); })) {
    if (stop.stop_requested()) return nullptr;
    changed_.Wait(mutex_);
  }
  return guard;
}

}  // namespace warmset::writing
