#include "cache/origin/posix/threads.h"

#include <deque>
#include <set>
#include <utility>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/fiber.h"
#include "base/text.h"
#include "cache/origin/posix/account.h"

namespace warmset::origin {
namespace {

constexpr absl::Duration kIdleThreadTimeout = absl::Seconds(10);
constexpr std::size_t kMaxProbes = 256;

}  // namespace

// All fields except `progress` are guarded by State::mutex.
struct ShareThreads::Call {
  std::string path;
  std::function<void(Progress&)> work;  // Empty once a thread has taken it.
  Progress progress = 0;
  bool probe = false;
  std::optional<std::uint64_t> stuck_generation;  // The generation in which the call timed out.
  std::optional<absl::Status> outcome;
  FiberCondVar changed;
};

struct ShareThreads::State {
  void Serve();

  const std::optional<OriginConfig::Account> account;
  Backoff probe_backoff;
  Mutex mutex;
  CondVar work_available;
  std::deque<std::shared_ptr<Call>> queue ABSL_GUARDED_BY(mutex);
  std::multiset<std::string> stuck_paths ABSL_GUARDED_BY(mutex);
  absl::Time next_probe ABSL_GUARDED_BY(mutex);
  // Incremented when a probe succeeds and the stuck threads stop being counted.
  std::uint64_t generation ABSL_GUARDED_BY(mutex) = 0;
  std::size_t threads ABSL_GUARDED_BY(mutex) = 0;
  std::size_t busy ABSL_GUARDED_BY(mutex) = 0;
  bool closed ABSL_GUARDED_BY(mutex) = false;
};

void ShareThreads::State::Serve() {
  const absl::Status account_status =
      account ? ActAs({account->uid, account->gid}) : absl::OkStatus();
  while (true) {
    std::shared_ptr<Call> call;
    std::function<void(Progress&)> work;
    {
      const MutexLock lock(mutex);
      while (queue.empty() && !closed && work_available.WaitFor(mutex, kIdleThreadTimeout)) {
      }
      if (queue.empty()) {
        --threads;
        return;
      }
      call = std::move(queue.front());
      queue.pop_front();
      work = std::exchange(call->work, nullptr);
      ++busy;
    }
    if (account_status.ok()) work(call->progress);

    const MutexLock lock(mutex);
    if (call->stuck_generation.value_or(generation) != generation) return;
    --busy;
    if (call->stuck_generation) {
      stuck_paths.erase(stuck_paths.find(call->path));
    } else if (call->probe) {
      threads -= stuck_paths.size();
      busy -= stuck_paths.size();
      stuck_paths.clear();
      ++generation;
    }
    call->outcome = account_status;
    call->changed.NotifyOne();
  }
}

ShareThreads::ShareThreads(std::optional<OriginConfig::Account> account, absl::Duration stall_limit,
                           absl::Duration probe_after)
    : stall_limit_(stall_limit),
      state_(new State{.account = account, .probe_backoff = {2 * probe_after, 40 * probe_after}}) {}

ShareThreads::~ShareThreads() {
  const MutexLock lock(state_->mutex);
  state_->closed = true;
  state_->work_available.NotifyAll();
}

absl::Status ShareThreads::Await(const std::string& path, const std::stop_token& stop,
                                 std::function<void(Progress&)> work) {
  const auto hung = [&] {
    return Error(Code::kUnavailable, "the file system of {} has not answered for {}", Quote(path),
                 absl::FormatDuration(stall_limit_));
  };
  State& state = *state_;
  const auto call = std::make_shared<Call>();
  call->path = path;
  call->work = std::move(work);
  const std::stop_callback wake(stop, [&] {
    const MutexLock lock(state.mutex);
    call->changed.NotifyOne();
  });

  const MutexLock lock(state.mutex);
  if (stop.stop_requested()) return absl::CancelledError("stopped");
  const Clock& clock = Clock::Real();
  call->probe = state.stuck_paths.contains(path) || state.stuck_paths.size() >= kMaxThreads;
  if (call->probe) {
    if (clock.Now() < state.next_probe || state.threads >= kMaxThreads + kMaxProbes) return hung();
    state.next_probe = clock.Now() + state.probe_backoff.Next();
  }
  state.queue.push_back(call);
  if (state.busy + state.queue.size() > state.threads &&
      (call->probe || state.threads < kMaxThreads)) {
    ++state.threads;
    SpawnDetached([shared = state_] { shared->Serve(); });
  }
  state.work_available.NotifyOne();

  absl::Time deadline = clock.Now() + stall_limit_;
  for (std::uint64_t seen = 0; !call->outcome && !stop.stop_requested();) {
    if (call->changed.WaitFor(state.mutex, deadline - clock.Now())) continue;
    const std::uint64_t progress = call->progress;
    if (std::exchange(seen, progress) == progress) break;
    deadline = clock.Now() + stall_limit_;
  }
  if (call->outcome) return *call->outcome;
  const bool started = std::erase(state.queue, call) == 0;
  if (stop.stop_requested()) return absl::CancelledError("stopped");
  if (started) {
    if (state.stuck_paths.empty()) {
      state.probe_backoff.Reset();
      state.next_probe = clock.Now() + state.probe_backoff.Next();
    }
    call->stuck_generation = state.generation;
    state.stuck_paths.insert(path);
  }
  return hung();
}

}  // namespace warmset::origin
