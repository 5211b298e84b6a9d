#pragma once

#include <functional>
#include <list>
#include <memory>
#include <stop_token>
#include <thread>

#include "base/mutex.h"

namespace warmset {

// Starts a thread that nobody joins. If the process is at its limit of threads, it starts later.
void SpawnDetached(const std::function<void()>& work);

// Whether some thread is waiting to start, because the process is at its limit of threads. Threads
// that can be spared should end.
bool IsShortOfThreads();

// A dynamic set of threads, all of which are stopped and joined when the group is destroyed.
// Declare the group as its owner's last member. Safe to call from many threads, including the
// group's own.
class ThreadGroup {
 public:
  ~ThreadGroup() { StopAndJoin(); }

  // Does nothing once the group is stopped. If the process is at its limit of threads, the work
  // starts later.
  void Spawn(std::function<void(std::stop_token)> work);

  void StopAndJoin();

 private:
  using Threads = std::list<std::jthread>;
  using SharedWork = std::shared_ptr<std::function<void(std::stop_token)>>;

  bool TryStart(Threads::iterator self, const SharedWork& work)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::stop_source stop_;
  Mutex mutex_;
  CondVar none_running_;
  Threads running_ ABSL_GUARDED_BY(mutex_);
  std::jthread last_finished_ ABSL_GUARDED_BY(mutex_);  // Joined by the next one to finish.
};

}  // namespace warmset
