#pragma once

#include <compare>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <stop_token>
#include <vector>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/threads.h"
#include "cache/write/upload_policy.h"

namespace warmset::writing {

// Runs a volume's uploads on a bounded number of threads, one attempt at a time for each file.
// Nobody needs a thread to wait for an upload, and no thread waits for a retry. Uploads that
// somebody waits for go first. Safe to call from many threads.
class UploadQueue {
 public:
  static constexpr int kMaxThreads = 24;
  static constexpr int kMaxBackgroundThreads = 16;  // The rest stay free for waiting writers.

  struct Key {
    Inode inode = 0;
    bool is_set_aside = false;

    auto operator<=>(const Key&) const = default;
  };

  // Makes one attempt.
  using Upload = std::function<absl::Status(Waiting, const std::stop_token&)>;

  struct Waiter {
    Waiting role = Waiting::kWriter;
    absl::Duration timeout;  // How long to retry transient errors.
    std::stop_token stop;    // Ends the wait. See RunAttempt for the attempt that is under way.
    // Called once, with no lock held. OK is the result of an attempt that began after Submit.
    std::function<void(const absl::Status&)> done;
  };

  explicit UploadQueue(Clock& clock) : clock_(clock) {}
  ~UploadQueue() { Stop(); }

  // With no waiter it makes one attempt, unless the file is already in the queue.
  void Submit(const Key& key, Upload upload, std::optional<Waiter> waiter = std::nullopt);

  // Whether the file is queued, being uploaded, or waiting for a retry.
  bool Has(const Key& key);

  // Starts the retries that are due, and ends the waits that are over. Call it regularly.
  void Tick();

  // Cancels the attempts under way, and every wait.
  void Stop();

 private:
  struct Wait : Waiter {
    absl::Time deadline = absl::InfiniteFuture();
    absl::Status error;  // Of the last attempt that was made for this waiter.
  };
  struct Job {
    enum class Phase { kQueued, kRunning, kDelayed };

    Upload upload;
    std::list<Wait> waits;  // While it runs, only those that came too late for this attempt.
    Phase phase = Phase::kQueued;
    absl::Time retry_at;
    Backoff backoff{absl::Milliseconds(100), absl::Seconds(10)};
  };

  void Enqueue(const Key& key, Job& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<Key> Dequeue() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool RunNext(const std::stop_token& stop);
  static absl::Status RunAttempt(const Upload& upload, const std::list<Wait>& waits,
                                 const std::stop_token& stop);
  // Leaves in `waits` those that the result ends.
  void Finish(const Key& key, const absl::Status& result, std::list<Wait>& waits)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Clock& clock_;
  Mutex mutex_;
  std::map<Key, Job> jobs_ ABSL_GUARDED_BY(mutex_);
  // Both may have keys whose jobs are no longer queued.
  std::deque<Key> awaited_ ABSL_GUARDED_BY(mutex_);
  std::deque<Key> background_ ABSL_GUARDED_BY(mutex_);
  int threads_running_ ABSL_GUARDED_BY(mutex_) = 0;
  int background_running_ ABSL_GUARDED_BY(mutex_) = 0;
  // The last transient error of any upload, until one succeeds.
  absl::Status outage_ ABSL_GUARDED_BY(mutex_);
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  ThreadGroup threads_;
};

}  // namespace warmset::writing
