#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "base/mutex.h"

namespace warmset::index {

// Keeps what the origin said a while ago from undoing what this node has changed since. A writer
// holds a path while it and the origin may differ. Whoever asks the origin begins a watch first,
// and leaves alone every path that has been held during it. Safe to call from many threads; it must
// outlive what it hands out.
class PathHolds {
 public:
  using Hold = std::shared_ptr<const void>;

  class Watch {
   public:
    explicit Watch(PathHolds& holds);
    ~Watch();
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;

    // Paths come with no slash at the end.
    bool Covers(std::string_view path) const;
    bool CoversSomeOf(const std::string& directory) const;
    bool CoversNothing() const;

   private:
    PathHolds& holds_;
    const std::uint64_t began_;
  };

  // With `below`, all that is in the directory is held too.
  Hold Take(const std::string& path, bool below = true);

 private:
  struct Held {
    bool During(std::uint64_t began) const { return holders > 0 || ended > began; }

    int holders = 0;
    std::uint64_t ended = 0;
  };

  std::uint64_t BeginWatch();

  Mutex mutex_;
  std::uint64_t now_ ABSL_GUARDED_BY(mutex_) = 0;  // Counts the holds that have ended.
  std::multiset<std::uint64_t> watches_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Held, std::less<>> held_ ABSL_GUARDED_BY(mutex_);  // A slash for `below`.
};

}  // namespace warmset::index
