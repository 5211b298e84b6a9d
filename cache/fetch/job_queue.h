#pragma once

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "base/status.h"
#include "base/threads.h"
#include "cache/fetch/concurrency_limiter.h"

namespace warmset::fetch {

// Runs the requests to one origin: the most urgent first, as many at once as it will bear, and each
// again and again while it fails with a transient error. Safe to call from many threads.
//
// Every origin has its own queue and threads, so that one that hangs holds up no other.
class JobQueue {
 public:
  class Job {
   public:
    virtual ~Job() = default;

    // One attempt. After a failure, either this or GiveUp is called next.
    virtual absl::Status Attempt(Priority priority, const std::stop_token& stop) = 0;
    virtual void GiveUp(const absl::Status& status) = 0;

   private:
    friend class JobQueue;
    // All guarded by the queue's mutex.
    Priority urgency_ = Priority::kPrewarm;
    bool queued_ = false;
    bool single_attempt_ = false;
    absl::Time wanted_at_;
    std::optional<absl::Time> failing_since_;
    Backoff backoff_{absl::Milliseconds(50), absl::Seconds(4)};
  };

  // How long a job goes on failing before it is given up, with Unavailable.
  static constexpr absl::Duration kReaderTimeout = absl::Minutes(5);
  static constexpr absl::Duration kBackgroundTimeout = absl::Minutes(1);

  explicit JobQueue(Clock& clock) : clock_(clock) {}

  // Gives up what is left, with Cancelled.
  ~JobQueue();

  void Add(const std::shared_ptr<Job>& job, Priority priority, bool single_attempt = false);

  // Makes a job that was added more urgent, if it is not as urgent already.
  void Hasten(const std::shared_ptr<Job>& job, Priority priority);

  // The last error, if it is recent, no request has worked since, and it is more than a blip.
  absl::Status Fault() const;

 private:
  struct Turn {
    std::shared_ptr<Job> job;
    ConcurrencyLimiter::Ticket ticket;
  };

  void Work(const std::stop_token& stop);
  std::optional<Turn> Take(const std::stop_token& stop);
  // How long to wait before the next attempt, if there is to be one.
  std::optional<absl::Duration> Finish(const Turn& turn, const absl::Status& status);
  void Enqueue(const std::shared_ptr<Job>& job, bool first) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<Priority> NextAllowed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CallWorker() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Clock& clock_;

  mutable Mutex mutex_;
  CondVar work_;
  // By priority. A job that was hastened leaves an entry behind, which is passed over.
  std::array<std::deque<std::shared_ptr<Job>>, 3> queues_ ABSL_GUARDED_BY(mutex_);
  ConcurrencyLimiter pace_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_reader_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::optional<absl::Time> failing_since_ ABSL_GUARDED_BY(mutex_);
  absl::Status last_error_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_error_at_ ABSL_GUARDED_BY(mutex_);
  int workers_ ABSL_GUARDED_BY(mutex_) = 0;
  int free_workers_ ABSL_GUARDED_BY(mutex_) = 0;  // Starting, or waiting for a job.

  ThreadGroup threads_;
};

}  // namespace warmset::fetch
