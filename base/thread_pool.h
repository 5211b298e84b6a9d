#pragma once

#include <deque>
#include <functional>
#include <stop_token>

#include "base/mutex.h"
#include "base/threads.h"

namespace warmset {

// Runs tasks in order of arrival, on a bounded number of threads. An idle pool has no threads. Safe
// to call from many threads, including the pool's own.
class ThreadPool {
 public:
  using Task = std::function<void(const std::stop_token&)>;

  explicit ThreadPool(int max_threads) : max_threads_(max_threads) {}

  // The task never runs if the pool has been stopped.
  void Submit(Task task);

  // The tasks that are queued still run, with their stop requested.
  void StopAndJoin() { threads_.StopAndJoin(); }

 private:
  void RunTasks(const std::stop_token& stop);

  const int max_threads_;
  Mutex mutex_;
  std::deque<Task> queue_ ABSL_GUARDED_BY(mutex_);
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  ThreadGroup threads_;
};

}  // namespace warmset
