#include "base/fiber.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <utility>

#include "base/clock.h"
#include "base/context.h"
#include "base/fd.h"

namespace warmset {
namespace {

using Work = std::function<void(std::stop_token)>;
using FiberId = std::uint32_t;  // Unique in its loop, and never 0.

// Another loop is started only when each has this many fibers.
constexpr std::size_t kFibersBeforeNextLoop = 8;

// Also bounds a wait whose wake-up descriptor could not be made.
constexpr absl::Duration kMaxPollTime = absl::Seconds(1);

thread_local Fiber* running_fiber = nullptr;

int ToPollTimeout(absl::Duration timeout) {
  const absl::Duration bounded = std::clamp(timeout, absl::ZeroDuration(), kMaxPollTime);
  return static_cast<int>(absl::ToInt64Milliseconds(absl::Ceil(bounded, absl::Milliseconds(1))));
}

Fd NewEventFd() { return Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)); }

// Runs calls in order on one thread, and starts another whenever the queue has not moved for a
// while. So quick calls share a thread, and one that hangs holds up the others only briefly.
class BlockingCalls {
 public:
  void Run(const std::function<void()>& work) {
    Call call{work};
    const MutexLock lock(mutex_);
    if (waiting_.empty() && idle_threads_ > 0) moved_at_ = Clock::Real().Now();
    waiting_.push_back(&call);
    added_.NotifyOne();
    while (!call.done) {
      if (!call.taken && !starting_ && Clock::Real().Now() - moved_at_ >= kMaxStandstill) {
        starting_ = true;
        SpawnDetached([this] { Serve(); });
      }
      call.ended.WaitFor(mutex_, call.taken ? absl::InfiniteDuration() : kMaxStandstill);
    }
  }

 private:
  static constexpr absl::Duration kMaxStandstill = absl::Milliseconds(10);
  static constexpr absl::Duration kMaxIdleTime = absl::Seconds(1);

  struct Call {
    const std::function<void()>& work;
    bool taken = false;
    bool done = false;
    FiberCondVar ended;
  };

  void Serve() {
    const MutexLock lock(mutex_);
    starting_ = false;
    while (true) {
      ++idle_threads_;
      while (waiting_.empty() && added_.WaitFor(mutex_, kMaxIdleTime)) {
      }
      --idle_threads_;
      if (waiting_.empty()) return;
      Call& call = *waiting_.front();
      waiting_.pop_front();
      call.taken = true;
      moved_at_ = Clock::Real().Now();
      mutex_.Unlock();
      call.work();
      mutex_.Lock();
      call.done = true;
      call.ended.NotifyOne();
    }
  }

  Mutex mutex_;
  CondVar added_;
  std::deque<Call*> waiting_ ABSL_GUARDED_BY(mutex_);
  absl::Time moved_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  int idle_threads_ ABSL_GUARDED_BY(mutex_) = 0;
  bool starting_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

struct Fiber {
  EventLoop& loop;
  const FiberId id;
  Work work;  // Empty once it has returned.
  Context context;
  std::span<pollfd> polled;
};

// Runs fibers on one thread, which exists only while there are any. Add and Wake are safe to call
// from any thread. The rest is for the loop's own.
class EventLoop {
 public:
  std::size_t load() const { return load_; }

  // Returns true if the caller must start a thread that calls Run.
  bool Add(Work work) {
    const MutexLock lock(mutex_);
    added_.push_back(std::move(work));
    InterruptWait();
    ++load_;
    return !std::exchange(running_, true);
  }

  // The fiber need not be parked yet. If it is not, its next Park returns at once.
  void Wake(FiberId fiber) {
    const MutexLock lock(mutex_);
    woken_.push_back(fiber);
    InterruptWait();
  }

  // Suspends the running fiber until it is woken, `timeout` has passed, or one of the descriptors
  // is ready. It may also return early.
  void Park(absl::Duration timeout, std::span<pollfd> descriptors = {}) {
    Fiber& fiber = *running_fiber;
    fiber.polled = descriptors;
    for (pollfd& descriptor : descriptors) Watch(descriptor, fiber.id);
    const auto timer = timers_.emplace(Clock::Real().Now() + timeout, fiber.id);
    fiber.context.SwitchTo(*thread_);
    timers_.erase(timer);
    fiber.polled = {};
  }

  void Run(const std::stop_token& stop) {
    Context thread;
    thread_ = &thread;
    stop_ = stop;
    while (!OpenDescriptors()) Clock::Real().SleepFor(absl::Milliseconds(100), {});
    for (std::vector<FiberId> ready; TakeReady(ready); ready.clear()) {
      WaitForEvents(ready);
      for (const FiberId id : ready) Resume(id);
    }
  }

 private:
  static void Main() {
    Fiber& fiber = *running_fiber;
    Context::Enter(*fiber.loop.thread_);
    fiber.work(fiber.loop.stop_);
    fiber.work = nullptr;
    Context::Leave(*fiber.loop.thread_);
  }

  bool OpenDescriptors() {
    const MutexLock lock(mutex_);
    epoll_ = Fd(epoll_create1(EPOLL_CLOEXEC));
    interrupt_ = NewEventFd();
    epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.u64 = 0}};
    return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, interrupt_.get(), &event) == 0;
  }

  void InterruptWait() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (std::exchange(may_be_waiting_, false)) eventfd_write(interrupt_.get(), 1);
  }

  // A descriptor reports once, so one that its fiber no longer waits for costs at most one event.
  void Watch(pollfd& descriptor, FiberId fiber) {
    descriptor.revents = 0;
    epoll_event event{.events = static_cast<std::uint16_t>(descriptor.events) | EPOLLONESHOT,
                      .data = {.u64 = std::uint64_t{fiber} << 32 | descriptor.fd}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, descriptor.fd, &event) != 0)
      epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor.fd, &event);
  }

  // Returns false if there are no fibers left, and the thread must end.
  bool TakeReady(std::vector<FiberId>& ready) {
    const MutexLock lock(mutex_);
    ready.swap(woken_);
    for (Work& work : std::exchange(added_, {})) {
      last_id_ = std::max<FiberId>(last_id_ + 1, 1);
      fibers_[last_id_].reset(new Fiber{*this, last_id_, std::move(work), Context(&Main)});
      ready.push_back(last_id_);
    }
    running_ = !fibers_.empty();
    may_be_waiting_ = running_ && ready.empty();
    if (!running_) epoll_ = Fd(), interrupt_ = Fd();
    return running_;
  }

  void WaitForEvents(std::vector<FiberId>& ready) {
    const absl::Duration until_timer =
        timers_.empty() ? kMaxPollTime : timers_.begin()->first - Clock::Real().Now();
    std::array<epoll_event, 64> events;
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(),
                                 ready.empty() ? ToPollTimeout(until_timer) : 0);
    {
      const MutexLock lock(mutex_);
      may_be_waiting_ = false;
    }
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      const auto fiber = fibers_.find(event.data.u64 >> 32);
      if (fiber == fibers_.end()) continue;
      const std::span<pollfd> polled = fiber->second->polled;
      const auto own = std::ranges::find(polled, static_cast<int>(event.data.u64), &pollfd::fd);
      if (own == polled.end()) continue;
      own->revents = static_cast<short>(event.events);
      ready.push_back(fiber->first);
    }
    const auto due = timers_.upper_bound(Clock::Real().Now());
    for (auto timer = timers_.begin(); timer != due; ++timer) ready.push_back(timer->second);
  }

  void Resume(FiberId id) {
    const auto fiber = fibers_.find(id);
    if (fiber == fibers_.end()) return;
    running_fiber = fiber->second.get();
    thread_->SwitchTo(running_fiber->context);
    if (std::exchange(running_fiber, nullptr)->work) return;
    fibers_.erase(fiber);
    --load_;
  }

  std::atomic<std::size_t> load_ = 0;

  Mutex mutex_;
  std::vector<Work> added_ ABSL_GUARDED_BY(mutex_);
  std::vector<FiberId> woken_ ABSL_GUARDED_BY(mutex_);
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  bool may_be_waiting_ ABSL_GUARDED_BY(mutex_) = false;
  Fd interrupt_ ABSL_GUARDED_BY(mutex_);

  Fd epoll_;
  Context* thread_ = nullptr;
  std::stop_token stop_;
  FiberId last_id_ = 0;
  std::map<FiberId, std::unique_ptr<Fiber>> fibers_;
  std::multimap<absl::Time, FiberId> timers_;
};

FiberGroup::FiberGroup(int max_loops) : loops_(max_loops) {
  for (std::unique_ptr<EventLoop>& loop : loops_) loop = std::make_unique<EventLoop>();
}

FiberGroup::~FiberGroup() = default;

void FiberGroup::Spawn(Work work) {
  EventLoop& loop = **std::ranges::min_element(
      loops_, {}, [](const auto& one) { return one->load() / kFibersBeforeNextLoop; });
  if (loop.Add(std::move(work))) threads_.Spawn(std::bind_front(&EventLoop::Run, &loop));
}

void FiberGroup::StopAndJoin() { threads_.StopAndJoin(); }

bool FiberCondVar::WaitFor(Mutex& mutex, absl::Duration timeout) {
  Fiber* const fiber = running_fiber;
  if (fiber == nullptr) return threads_.WaitFor(mutex, timeout);
  const absl::Time deadline = Clock::Real().Now() + timeout;
  fibers_.push_back(fiber);
  do {
    mutex.Unlock();
    fiber->loop.Park(deadline - Clock::Real().Now());
    mutex.Lock();
    if (std::ranges::find(fibers_, fiber) == fibers_.end()) return true;
  } while (Clock::Real().Now() < deadline);
  std::erase(fibers_, fiber);
  return false;
}

void FiberCondVar::NotifyOne() {
  if (fibers_.empty()) return threads_.NotifyOne();
  fibers_.back()->loop.Wake(fibers_.back()->id);
  fibers_.pop_back();
}

void FiberCondVar::NotifyAll() {
  while (!fibers_.empty()) NotifyOne();
  threads_.NotifyAll();
}

void PollOrYield(std::span<pollfd> descriptors, absl::Duration timeout,
                 const std::stop_token& stop) {
  if (Fiber* const fiber = running_fiber) {
    const std::stop_callback wake(stop, [fiber] { fiber->loop.Wake(fiber->id); });
    return fiber->loop.Park(timeout, descriptors);
  }
  thread_local const Fd interrupt = NewEventFd();
  std::vector<pollfd> all(descriptors.begin(), descriptors.end());
  all.push_back({.fd = interrupt.get(), .events = POLLIN});
  const std::stop_callback wake(stop, [fd = interrupt.get()] { eventfd_write(fd, 1); });
  poll(all.data(), all.size(), ToPollTimeout(timeout));
  if (eventfd_t ignored = 0; all.back().revents != 0) eventfd_read(interrupt.get(), &ignored);
  std::copy_n(all.begin(), descriptors.size(), descriptors.begin());
}

void RunBlocking(const std::function<void()>& call) {
  if (running_fiber == nullptr) return call();
  static auto& calls = *new BlockingCalls;
  calls.Run(call);
}

}  // namespace warmset
