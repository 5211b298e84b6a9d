#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/mutex.h"
#include "cache/origin/bucket/bucket.h"

namespace warmset::origin {

// The replies to the latest lookups. The kernel looks a name up just before it renames the file or
// changes its attributes, and the change needs the same reply. Safe to call from many threads.
//
// A condition on a copy cannot tell that a reply is outdated, because an S3 object keeps its ETag
// when only its metadata changes. So the reply's age has to.
class RecentHeads {
 public:
  using Result = absl::StatusOr<std::optional<ObjectHead>>;

  explicit RecentHeads(Clock& clock) : clock_(clock) {}

  // Calls `request`, and keeps its reply.
  Result Fetch(const std::string& key, const std::function<Result()>& request);

  // Returns a reply at most once. Unless the attempt has just looked the key up, the reply must be
  // younger than the fastest request took: another client needs two to make a change.
  std::optional<ObjectHead> Take(const std::string& key, const Attempt& attempt);

  // Call it after each change of the key. It also drops a reply that is still on its way.
  void Forget(const std::string& key);

 private:
  static constexpr std::size_t kMaxKeys = 256;
  static constexpr absl::Duration kMaxAge = absl::Seconds(1);

  struct Lookup {
    std::uint64_t number = 0;
    std::optional<ObjectHead> head;
    absl::Time replied;
  };

  Clock& clock_;
  Mutex mutex_;
  std::uint64_t lookups_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Duration fastest_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteDuration();
  std::map<std::string, Lookup> latest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::origin
