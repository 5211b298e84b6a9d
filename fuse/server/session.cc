#include "fuse/server/session.h"

#include <algorithm>
#include <csignal>

#include "base/clock.h"
#include "base/process.h"
#include "fuse/server/yield_policy.h"

namespace warmset::fuse {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(500);
constexpr int kTicksUntilStuck = 4;
constexpr int kMaxStuckWorkers = 256;
// Per request. A retry avoids a hung cache disk. If every retry gets stuck too, the index is what
// hangs, and more retries would not help.
constexpr int kMaxRetries = 3;

// Workers spend most of a hit waiting for the disk, which is fastest with a deep queue.
int MaxWorkers() { return std::clamp(5 * CpuLimit(), 10, 128); }

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Start(
    std::shared_ptr<const Connection> connection, std::shared_ptr<volume::Volume> volume,
    Replay replay, std::shared_ptr<writing::Writer> writer, const MakeLayer& make_layer) {
  ASSIGN_OR_RETURN(auto requests, Requests::Open(std::move(connection)));
  std::shared_ptr<scratch::Layer> layer;
  if (requests->journal().scratch_bytes() > 0) layer = make_layer(requests->journal());
  if (layer || !requests->writable()) {
    writer.reset();
  } else if (!writer) {
    return Error(Code::kFailedPrecondition,
                 "the mount is writable, but the volume is not configured for writing");
  }
  ASSIGN_OR_RETURN(auto dispatcher, Dispatcher::Create(std::move(requests), *volume, writer.get(),
                                                       std::move(layer)));
  std::unique_ptr<Session> session(
      new Session(std::move(volume), std::move(writer), std::move(dispatcher)));
  Session* const self = session.get();
  self->threads_.Spawn([self, replay](const std::stop_token& stop) {
    self->TakeOver(replay);
    self->Watch(stop);
  });
  return session;
}

Session::Session(std::shared_ptr<volume::Volume> volume, std::shared_ptr<writing::Writer> writer,
                 std::shared_ptr<Dispatcher> dispatcher)
    : volume_(std::move(volume)),
      writer_(std::move(writer)),
      dispatcher_(std::move(dispatcher)),
      max_workers_(MaxWorkers()) {}

Session::~Session() = default;

void Session::TakeOver(Replay replay) {
  // libfuse rejects every request until it has seen INIT, which the kernel sends only once. So
  // dispatch the saved INIT. If the previous server already replied, the kernel ignores our reply.
  Requests& requests = dispatcher_->requests();
  std::vector<std::string> left = requests.Recover(replay);
  std::string init(requests.saved_init());
  if (init.empty() && !requests.Receive(init)) return;
  dispatcher_->Dispatch(init);
  std::erase_if(left, IsInit);

  const MutexLock lock(mutex_);
  inherited_ = std::move(left);
  StartWorker("");
}

void Session::StartWorker(std::string request) {
  const auto self = workers_.emplace(workers_.end());
  threads_.Spawn([this, self, request = std::move(request)](const std::stop_token&) mutable {
    Work(self, std::move(request));
  });
}

void Session::Work(std::list<Worker>::iterator self, std::string storage) {
  YieldPolicy yield_policy;
  for (std::optional<std::string_view> request = storage; request; request = Next(*self, storage)) {
    if (request->empty()) continue;
    self->serving.store(UniqueOf(*request), std::memory_order_relaxed);
    dispatcher_->Dispatch(*request);
    self->serving.store(0, std::memory_order_relaxed);
    yield_policy.AfterReply();
  }
  const MutexLock lock(mutex_);
  workers_.erase(self);
}

std::optional<std::string_view> Session::Next(Worker& self, std::string& storage) {
  {
    const MutexLock lock(mutex_);
    if (!inherited_.empty()) {
      storage = std::move(inherited_.back());
      inherited_.pop_back();
      KeepOneReceiving();
      return storage;
    }
    // Stuck workers have recovered, so there are too many, or a fetch may need this one's thread.
    if (receiving_ >= (IsShortOfThreads() ? 1 : max_workers_)) return std::nullopt;
    ++receiving_;
    self.receiver = pthread_self();
  }
  const auto request = dispatcher_->requests().Receive(storage, /*interruptible=*/true);
  const MutexLock lock(mutex_);
  --receiving_;
  self.receiver.reset();
  if (request && !request->empty()) KeepOneReceiving();
  return request;
}

// Starts a worker if none is waiting for the next request, unless there are already enough.
void Session::KeepOneReceiving() {
  if (receiving_ == 0 && std::ssize(workers_) < max_workers_ + stuck_) StartWorker("");
}

void Session::Watch(const std::stop_token& stop) {
  std::set<std::uint64_t> waited;
  while (Clock::Real().SleepFor(kTick, stop)) {
    if (IsShortOfThreads()) InterruptIdleWorkers();
    RetryStuck();
    FailKilledCallers(waited);
  }
}

// Only a signal ends a read from the FUSE device. All but one of the workers then exit.
void Session::InterruptIdleWorkers() {
  struct sigaction interrupt{};
  interrupt.sa_handler = [](int) {};
  sigaction(SIGURG, &interrupt, nullptr);
  const MutexLock lock(mutex_);
  for (const Worker& worker : workers_) {
    if (worker.receiver) pthread_kill(*worker.receiver, SIGURG);
  }
}

void Session::RetryStuck() {
  const MutexLock lock(mutex_);
  std::vector<std::uint64_t> newly_stuck;
  stuck_ = 0;
  for (Worker& worker : workers_) {
    const std::uint64_t serving = worker.serving.load(std::memory_order_relaxed);
    const bool same = std::exchange(worker.seen_serving, serving) == serving && serving != 0;
    worker.ticks = same ? worker.ticks + 1 : 0;
    if (worker.ticks >= kTicksUntilStuck) ++stuck_;
    if (worker.ticks == kTicksUntilStuck) newly_stuck.push_back(serving);
  }
  stuck_ = std::min(stuck_, kMaxStuckWorkers);
  if (stuck_ == 0) retries_.clear();
  if (stuck_ == 0 || stuck_ == kMaxStuckWorkers) return;

  // By now, or by the next retry, the store has taken the disk offline, so the read is a miss.
  KeepOneReceiving();
  for (const std::uint64_t unique : newly_stuck) {
    std::optional<std::string> request = dispatcher_->requests().Find(unique);
    if (request && EffectOf(*request) == Effect::kNone && ++retries_[unique] <= kMaxRetries)
      StartWorker(*std::move(request));
  }
}

// `waited` holds the requests that were pending at the previous tick. Only those are checked.
void Session::FailKilledCallers(std::set<std::uint64_t>& waited) {
  std::set<std::uint64_t> waiting;
  std::map<pid_t, bool> dying;
  for (const auto [unique, thread, effect] : dispatcher_->requests().PendingRequests()) {
    waiting.insert(unique);
    if (thread == 0 || !waited.contains(unique)) continue;
    if (!dying.contains(thread)) dying[thread] = IsDying(thread);
    if (!dying[thread]) continue;
    // A change that has begun sends its own reply, once it has stopped.
    if (dispatcher_->Cancel(unique) || effect != Effect::kChange)
      dispatcher_->requests().SendError(unique, EINTR);
  }
  waited = std::move(waiting);
}

}  // namespace warmset::fuse
