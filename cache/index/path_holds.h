#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "base/mutex.h"

namespace warmset::index {

// Prevents an outdated reply from the origin from undoing a change that this node has made since. A
// writer holds a path for as long as the path may differ from the origin. Code that queries the
// origin starts a Watch first, and skips every path that was held at any time during the Watch.
//
// Safe to call from many threads. It must outlive its holds and watches.
class PathHolds {
 public:
  using Hold = std::shared_ptr<const void>;

  class Watch {
   public:
    explicit Watch(PathHolds& holds);
    ~Watch();
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;

    // Whether `path` was held at any time during this watch. Paths have no trailing slash.
    bool Covers(std::string_view path) const;
    // Whether the directory, or anything below it, was held.
    bool CoversSomeOf(const std::string& directory) const;
    bool CoversNothing() const;

   private:
    PathHolds& holds_;
    const std::uint64_t began_;
  };

  // Holds `path` until the result is destroyed. With `below`, also holds everything under it.
  Hold Take(const std::string& path, bool below = true);

 private:
  struct Held {
    bool During(std::uint64_t began) const { return count > 0 || ended > began; }

    int count = 0;
    std::uint64_t ended = 0;
  };

  std::uint64_t BeginWatch();

  Mutex mutex_;
  std::uint64_t now_ ABSL_GUARDED_BY(mutex_) = 0;  // A logical clock: counts ended holds.
  std::multiset<std::uint64_t> watches_ ABSL_GUARDED_BY(mutex_);
  // By path. The key ends in a slash if the hold includes everything under the path.
  std::map<std::string, Held, std::less<>> held_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::index
