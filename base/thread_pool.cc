#include "base/thread_pool.h"

#include <utility>

namespace warmset {

void ThreadPool::Submit(Task task) {
  const MutexLock lock(mutex_);
  queue_.push_back(std::move(task));
  if (running_ == max_threads_) return;
  ++running_;
  threads_.Spawn([this](const std::stop_token& stop) { RunTasks(stop); });
}

void ThreadPool::RunTasks(const std::stop_token& stop) {
  while (true) {
    Task task;
    {
      const MutexLock lock(mutex_);
      if (queue_.empty()) {
        --running_;
        return;
      }
      task = std::move(queue_.front());
      queue_.pop_front();
    }
    task(stop);
  }
}

}  // namespace warmset
