#pragma once

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/fiber.h"
#include "base/status.h"
#include "cache/fetch/concurrency_limiter.h"

namespace warmset::fetch {

// Runs the requests to one origin in priority order, within a ConcurrencyLimiter's limit, and
// retries transient errors with backoff. Safe to call from many threads.
//
// Each volume has its own queues and event loops, so an origin that hangs blocks no other volume.
class JobQueue {
 public:
  class Job {
   public:
    virtual ~Job() = default;

    // Makes one attempt. After a failure, the queue calls either Attempt again or GiveUp.
    virtual absl::Status Attempt(Priority priority, const std::stop_token& stop) = 0;
    virtual void GiveUp(const absl::Status& status) = 0;

   private:
    friend class JobQueue;
    // All guarded by the queue's mutex.
    Priority priority_ = Priority::kPrewarm;
    bool queued_ = false;
    bool single_attempt_ = false;
    absl::Time requested_at_;
    std::optional<absl::Time> failing_since_;
    Backoff backoff_{absl::Milliseconds(50), absl::Seconds(4)};
  };

  // How long a failing job is retried before GiveUp is called with Unavailable.
  static constexpr absl::Duration kReaderTimeout = absl::Minutes(5);
  static constexpr absl::Duration kBackgroundTimeout = absl::Minutes(1);

  // What a job runs on. One that waits for a disk needs a thread.
  enum class Workers { kFibers, kThreads };

  JobQueue(Clock& clock, Workers workers);

  // Calls GiveUp with Cancelled on the jobs that are still queued.
  ~JobQueue();

  void Add(const std::shared_ptr<Job>& job, Priority priority, bool single_attempt = false);

  // Raises the priority of a job that was already added. Never lowers it.
  void RaisePriority(const std::shared_ptr<Job>& job, Priority priority);

  // Puts a job that is still queued before the others of its priority.
  void MoveToFront(const std::shared_ptr<Job>& job);

  // Returns the last error if it is recent, no request has succeeded since, and it is either
  // permanent or has persisted for several seconds. Otherwise returns OK.
  absl::Status Fault() const;

 private:
  struct RunningJob {
    std::shared_ptr<Job> job;
    ConcurrencyLimiter::Permit permit;
  };

  void Work(const std::stop_token& stop);
  std::optional<RunningJob> Take(const std::stop_token& stop);
  // Records the outcome. Returns the delay before a retry, or nullopt if there is no retry.
  std::optional<absl::Duration> Finish(const RunningJob& running, const absl::Status& status);
  void Enqueue(const std::shared_ptr<Job>& job, bool first) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<Priority> NextAllowed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeWorker() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Clock& clock_;
  const Workers kind_;

  mutable Mutex mutex_;
  FiberCondVar work_;
  // Indexed by priority. A job that moves leaves a stale entry, which is skipped.
  std::array<std::deque<std::shared_ptr<Job>>, 3> queues_ ABSL_GUARDED_BY(mutex_);
  ConcurrencyLimiter limiter_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_reader_miss_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::optional<absl::Time> failing_since_ ABSL_GUARDED_BY(mutex_);
  absl::Status last_error_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_error_at_ ABSL_GUARDED_BY(mutex_);
  int workers_ ABSL_GUARDED_BY(mutex_) = 0;
  int free_workers_ ABSL_GUARDED_BY(mutex_) = 0;  // Starting, or waiting for a job.

  FiberGroup fibers_;
  ThreadGroup threads_;
};

}  // namespace warmset::fetch
