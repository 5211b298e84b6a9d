#include "base/threads.h"

#include <atomic>
#include <csignal>
#include <deque>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace warmset {
namespace {

std::atomic<int> unstarted = 0;

// Retries the threads that could not start, as under a cgroup's pids.max. It has a thread of its
// own from the first use on, because none could be had later.
class DeferredStarts {
 public:
  static DeferredStarts& Get() {
    static auto& instance = *new DeferredStarts;
    return instance;
  }

  void Add(std::function<bool()> try_start) {
    const MutexLock lock(mutex_);
    waiting_.push_back({std::move(try_start), SignalMask()});
    ++unstarted;
    added_.NotifyOne();
  }

 private:
  struct Start {
    std::function<bool()> attempt;
    sigset_t blocked_signals;  // Those of the thread that asked. A new thread inherits them.
  };

  static sigset_t SignalMask() {
    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    return mask;
  }

  template <typename Call>
  static auto WithSignalMask(const sigset_t& mask, const Call& call) {
    const absl::Cleanup restore = [before = SignalMask()] {
      pthread_sigmask(SIG_SETMASK, &before, nullptr);
    };
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    return call();
  }

  DeferredStarts() {
    sigset_t all;
    sigfillset(&all);
    WithSignalMask(all, [this] { std::thread(&DeferredStarts::Run, this).detach(); });
  }

  [[noreturn]] void Run() {
    while (true) {
      const Start start = Next();
      while (!WithSignalMask(start.blocked_signals, start.attempt))
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      --unstarted;
    }
  }

  Start Next() {
    const MutexLock lock(mutex_);
    while (waiting_.empty()) added_.Wait(mutex_);
    Start next = std::move(waiting_.front());
    waiting_.pop_front();
    return next;
  }

  Mutex mutex_;
  CondVar added_;
  std::deque<Start> waiting_ ABSL_GUARDED_BY(mutex_);
};

template <typename Start>
bool Starts(const Start& start) {
  try {
    start();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace

void SpawnDetached(const std::function<void()>& work) {
  DeferredStarts& deferred = DeferredStarts::Get();
  const auto try_start = [work] { return Starts([&] { std::thread(work).detach(); }); };
  if (!try_start()) deferred.Add(try_start);
}

bool IsShortOfThreads() { return unstarted.load(std::memory_order_relaxed) > 0; }

void ThreadGroup::Spawn(std::function<void(std::stop_token)> work) {
  DeferredStarts& deferred = DeferredStarts::Get();
  const auto shared = std::make_shared<SharedWork::element_type>(std::move(work));
  const MutexLock lock(mutex_);
  if (stop_.stop_requested()) return;
  const auto self = running_.emplace(running_.end());
  if (TryStart(self, shared)) return;
  deferred.Add([this, self, shared] {
    const MutexLock again(mutex_);
    return TryStart(self, shared);
  });
}

bool ThreadGroup::TryStart(Threads::iterator self, const SharedWork& work) {
  const auto run = [this, self, work] {
    (*work)(stop_.get_token());
    *work = nullptr;

    std::jthread previous;  // Joined after the lock is released.
    const MutexLock lock(mutex_);
    previous = std::exchange(last_finished_, std::move(*self));
    running_.erase(self);
    if (running_.empty()) none_running_.NotifyAll();
  };
  return Starts([&] { *self = std::jthread(run); });
}

void ThreadGroup::StopAndJoin() {
  stop_.request_stop();
  std::jthread last;
  const MutexLock lock(mutex_);
  while (!running_.empty()) none_running_.Wait(mutex_);
  last = std::move(last_finished_);
}

}  // namespace warmset
