#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "base/threads.h"
#include "cache/index/index.h"
#include "cache/origin/origin.h"

namespace warmset::index {

// Revalidates single names against the origin between listings, and updates the index to match.
// Safe to call from many threads.
//
// At most one check runs for a name at a time. Callers that arrive during a check share the next
// one. A check may hang in a system call, so a separate thread times its callers out.
class Revalidator {
 public:
  struct Options {
    std::string file_name;            // See Merge::Begin.
    std::function<void()> on_change;  // Called after each edit, to invalidate the stale names.
    absl::Duration timeout = absl::Seconds(3);
    // After a caller times out, Check returns at once for this long, or until a check succeeds.
    absl::Duration pause = absl::Seconds(30);
  };

  Revalidator(Index& index, origin::Origin& origin, Options options)
      : index_(index), origin_(origin), options_(std::move(options)) {}
  ~Revalidator() { Close(); }

  // Calls `done` once the index reflects an origin request that began after this call, or once that
  // request has failed or timed out. Unless the origin is writable, a check never adds, changes or
  // removes a directory. An empty `name` checks all the names in the directory.
  void Check(Inode directory, const std::string& name, std::function<void()> done);

  // Lists the directory on the calling thread, and updates its names. Retries transient errors for
  // `timeout`, and is never paused.
  absl::Status RelistDirectory(Inode directory, absl::Duration timeout,
                               const std::stop_token& stop);

  // Calls `done` for all waiting callers. Later calls to Check do not wait.
  void Close();

 private:
  using Name = std::pair<Inode, std::string>;
  using WaiterId = std::uint64_t;  // Increases in order of arrival.

  struct Waiter {
    absl::Time deadline;
    std::function<void()> done;
  };

  void RunWorker(const std::stop_token& stop);
  void ExpireWaiters(const std::stop_token& stop);
  void Release(const std::vector<WaiterId>& ids) ABSL_LOCKS_EXCLUDED(mutex_);

  absl::Status Update(const Name& name, const std::stop_token& stop);
  void InspectNewDirectories(Inode directory, std::vector<origin::Entry>& page, absl::Time deadline,
                             const std::stop_token& stop);
  // Returns nullopt if the file does not exist.
  absl::StatusOr<std::optional<origin::Entry>> QueryOrigin(const std::string& key,
                                                           const std::optional<Node>& known,
                                                           const std::stop_token& stop);
  void EndPauseIfTimely(absl::Time started);

  Index& index_;
  origin::Origin& origin_;
  const Options options_;

  Mutex mutex_;
  WaiterId next_waiter_id_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<WaiterId, Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
  // The names that are queued or being checked, each with the callers of its next check.
  std::map<Name, std::vector<WaiterId>> names_ ABSL_GUARDED_BY(mutex_);
  std::deque<Name> queue_ ABSL_GUARDED_BY(mutex_);
  int workers_ ABSL_GUARDED_BY(mutex_) = 0;
  bool expiry_running_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Time paused_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time next_warning_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();

  ThreadGroup threads_;
};

}  // namespace warmset::index
