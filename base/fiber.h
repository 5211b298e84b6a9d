#pragma once

// Fibers let hundreds of requests wait on a few threads, while each stays a plain function. A fiber
// runs on one event loop's thread, and lets the loop's other fibers run while it is in one of
// these: FiberCondVar, PollOrYield, RunBlocking, or Clock::Real().SleepFor. All four work on a
// plain thread too.
//
// Any other wait holds up the whole loop. A fiber must not hold a lock while it waits, because the
// next fiber of its thread may take the same lock.

#include <poll.h>

#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "base/mutex.h"
#include "base/threads.h"

namespace warmset {

class EventLoop;
struct Fiber;

// Like ThreadGroup, but runs each piece of work on a fiber. An idle group has no threads.
class FiberGroup {
 public:
  // Uses at most `max_loops` threads.
  explicit FiberGroup(int max_loops);
  ~FiberGroup();

  void Spawn(std::function<void(std::stop_token)> work);
  void StopAndJoin();

 private:
  std::vector<std::unique_ptr<EventLoop>> loops_;
  ThreadGroup threads_;
};

// Like CondVar, for waiters that may be fibers. Notify with the waiters' mutex held.
class FiberCondVar {
 public:
  void Wait(Mutex& mutex) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    WaitFor(mutex, absl::InfiniteDuration());
  }
  bool WaitFor(Mutex& mutex, absl::Duration timeout) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Wakes the fiber that began to wait last, or else a thread.
  void NotifyOne();
  void NotifyAll();

 private:
  std::vector<Fiber*> fibers_;  // Guarded by the waiters' mutex.
  CondVar threads_;
};

// Like poll(2), but also returns when `stop` is requested, and may return early.
void PollOrYield(std::span<pollfd> descriptors, absl::Duration timeout,
                 const std::stop_token& stop);

// Runs a call that may block, such as a read from a disk, where it holds up no fiber.
void RunBlocking(const std::function<void()>& call);

}  // namespace warmset
