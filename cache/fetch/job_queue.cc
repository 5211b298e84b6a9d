#include "cache/fetch/job_queue.h"

#include "cache/origin/origin.h"

namespace warmset::fetch {
namespace {

// A worker that waits to try again gives up its place in the pace, so there are more of them.
constexpr int kMaxWorkers = ConcurrencyLimiter::kMax + ConcurrencyLimiter::kFirst;
constexpr absl::Duration kIdleWorkerLife = absl::Seconds(10);

// For so long after a reader's miss, prewarming keeps out of the way.
constexpr absl::Duration kYieldFor = absl::Seconds(1);

// Transient failures are a fault once they have gone on for a while. Any fault grows old.
constexpr absl::Duration kFaultAfter = absl::Seconds(5);
constexpr absl::Duration kFaultFor = absl::Minutes(5);

ConcurrencyLimiter::Answer AnswerOf(const absl::Status& status) {
  // That is the origin's true answer about one object, not a fault of its own.
  if (status.ok() || origin::IsVersionGone(status)) {
    return ConcurrencyLimiter::Answer::kGood;
  }
  return IsThrottled(status) ? ConcurrencyLimiter::Answer::kSlowDown
                             : ConcurrencyLimiter::Answer::kFailure;
}

}  // namespace

JobQueue::~JobQueue() {
  threads_.StopAndJoin();
  for (const auto& queue : queues_) {
    for (const std::shared_ptr<Job>& job : queue) {
      if (std::exchange(job->queued_, false)) job->GiveUp(absl::CancelledError("stopped"));
    }
  }
}

void JobQueue::Add(const std::shared_ptr<Job>& job, Priority priority, bool single_attempt) {
  const MutexLock lock(mutex_);
  job->urgency_ = priority;
  job->single_attempt_ = single_attempt;
  job->wanted_at_ = clock_.Now();
  if (priority == Priority::kReader) last_reader_ = job->wanted_at_;
  Enqueue(job, /*first=*/false);
}

void JobQueue::Hasten(const std::shared_ptr<Job>& job, Priority priority) {
  const MutexLock lock(mutex_);
  if (priority == Priority::kReader) last_reader_ = clock_.Now();
  if (priority >= job->urgency_) return;
  job->urgency_ = priority;
  job->wanted_at_ = clock_.Now();
  if (job->queued_) Enqueue(job, /*first=*/false);
}

absl::Status JobQueue::Fault() const {
  const MutexLock lock(mutex_);
  const bool lasting = failing_since_ && (!origin::IsTransient(last_error_) ||
                                          last_error_at_ - *failing_since_ >= kFaultAfter);
  return lasting && clock_.Now() - last_error_at_ < kFaultFor ? last_error_ : absl::OkStatus();
}

void JobQueue::Work(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] {
    const MutexLock lock(mutex_);
    work_.NotifyAll();
  });
  while (const std::optional<Turn> turn = Take(stop)) {
    const absl::Status status = turn->job->Attempt(turn->ticket.priority, stop);
    const std::optional<absl::Duration> delay = Finish(*turn, status);
    if (delay) {
      clock_.SleepFor(*delay, stop);
    } else if (origin::IsTransient(status)) {
      turn->job->GiveUp(WithCode(status, Code::kUnavailable));
    } else if (!status.ok()) {
      turn->job->GiveUp(status);
    }
    const MutexLock lock(mutex_);
    ++free_workers_;
    if (delay) Enqueue(turn->job, /*first=*/true);
  }
}

std::optional<JobQueue::Turn> JobQueue::Take(const std::stop_token& stop) {
  const MutexLock lock(mutex_);
  for (bool patient = true; !stop.stop_requested();
       patient = work_.WaitFor(mutex_, kIdleWorkerLife)) {
    if (const std::optional<Priority> priority = NextAllowed()) {
      auto& queue = queues_[static_cast<int>(*priority)];
      Turn turn{std::move(queue.front()), pace_.Start(*priority)};
      queue.pop_front();
      turn.job->queued_ = false;
      --free_workers_;
      CallWorker();
      return turn;
    }
    if (!patient) break;
  }
  --free_workers_;
  --workers_;
  return std::nullopt;
}

std::optional<absl::Duration> JobQueue::Finish(const Turn& turn, const absl::Status& status) {
  const MutexLock lock(mutex_);
  const ConcurrencyLimiter::Answer answer = AnswerOf(status);
  pace_.Finish(turn.ticket, answer);
  if (answer == ConcurrencyLimiter::Answer::kGood) {
    failing_since_.reset();
    return std::nullopt;
  }
  const absl::Time now = clock_.Now();
  if (!failing_since_ || now - last_error_at_ >= kFaultFor) failing_since_ = now;
  last_error_ = status;
  last_error_at_ = now;

  // Time in the queue counts against a job only while the origin was failing.
  Job& job = *turn.job;
  if (!job.failing_since_) job.failing_since_ = failing_since_;
  const absl::Duration waited = now - std::max(job.wanted_at_, *job.failing_since_);
  const absl::Duration timeout =
      job.urgency_ == Priority::kReader ? kReaderTimeout : kBackgroundTimeout;
  // A key that has just been rotated or has lapsed is refused until its successor reaches us.
  const bool curable = origin::IsTransient(status) ||
                       (absl::IsUnauthenticated(status) && job.urgency_ == Priority::kReader);
  if (!curable || job.single_attempt_ || waited >= timeout) return std::nullopt;
  CallWorker();  // This one is going to sleep.
  return job.backoff_.Next();
}

void JobQueue::Enqueue(const std::shared_ptr<Job>& job, bool first) {
  auto& queue = queues_[static_cast<int>(job->urgency_)];
  queue.insert(first ? queue.begin() : queue.end(), job);
  job->queued_ = true;
  CallWorker();
}

std::optional<Priority> JobQueue::NextAllowed() {
  for (const Priority priority : {Priority::kReader, Priority::kReadAhead, Priority::kPrewarm}) {
    auto& queue = queues_[static_cast<int>(priority)];
    while (!queue.empty() && (!queue.front()->queued_ || queue.front()->urgency_ != priority)) {
      queue.pop_front();
    }
    if (queue.empty()) continue;
    if (!pace_.Allows(priority, clock_.Now() - last_reader_ < kYieldFor)) break;
    return priority;
  }
  return std::nullopt;
}

// One worker at a time is enough: each that takes a job calls the next.
void JobQueue::CallWorker() {
  if (!NextAllowed()) return;
  if (free_workers_ > 0) {
    work_.NotifyOne();
  } else if (workers_ < kMaxWorkers) {
    ++workers_;
    ++free_workers_;
    threads_.Spawn([this](const std::stop_token& stop) { Work(stop); });
  }
}

}  // namespace warmset::fetch
