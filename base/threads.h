#pragma once

#include <functional>
#include <list>
#include <stop_token>
#include <thread>

#include "base/mutex.h"

namespace warmset {

// A dynamic set of threads, all of which are stopped and joined when the group is destroyed.
// Declare the group as its owner's last member. Safe to call from many threads, including the
// group's own.
class ThreadGroup {
 public:
  ~ThreadGroup() { StopAndJoin(); }

  // Does nothing once the group is stopped.
  void Spawn(std::function<void(std::stop_token)> work);

  void StopAndJoin();

 private:
  std::stop_source stop_;
  Mutex mutex_;
  CondVar none_running_;
  std::list<std::jthread> running_ ABSL_GUARDED_BY(mutex_);
  std::jthread last_finished_ ABSL_GUARDED_BY(mutex_);  // Joined by the next one to finish.
};

}  // namespace warmset
