#include "base/threads.h"

#include <utility>

namespace warmset {

void ThreadGroup::Spawn(std::function<void(std::stop_token)> work) {
  const MutexLock lock(mutex_);
  if (stop_.stop_requested()) return;
  const auto self = running_.emplace(running_.end());
  *self = std::jthread([this, self, work = std::move(work)]() mutable {
    work(stop_.get_token());
    work = nullptr;

    std::jthread previous;  // Joined after the lock is released.
    const MutexLock lock(mutex_);
    previous = std::exchange(last_finished_, std::move(*self));
    running_.erase(self);
    if (running_.empty()) none_running_.NotifyAll();
  });
}

void ThreadGroup::StopAndJoin() {
  stop_.request_stop();
  std::jthread last;
  const MutexLock lock(mutex_);
  while (!running_.empty()) none_running_.Wait(mutex_);
  last = std::move(last_finished_);
}

}  // namespace warmset
