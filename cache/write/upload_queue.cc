#include "cache/write/upload_queue.h"

#include <algorithm>
#include <utility>

namespace warmset::writing {

void UploadQueue::Submit(const Key& key, Upload upload, std::optional<Waiter> waiter) {
  {
    const MutexLock lock(mutex_);
    if (!stopped_) {
      const auto [found, added] = jobs_.try_emplace(key);
      Job& job = found->second;
      job.upload = std::move(upload);
      if (waiter) job.waits.push_back({*std::move(waiter)});
      if (added || (!job.waits.empty() && job.phase == Job::Phase::kQueued)) Enqueue(key, job);
      return;
    }
  }
  if (waiter) waiter->done(absl::CancelledError("stopped"));
}

bool UploadQueue::Has(const Key& key) {
  const MutexLock lock(mutex_);
  return jobs_.contains(key);
}

void UploadQueue::Enqueue(const Key& key, Job& job) {
  job.phase = Job::Phase::kQueued;
  (job.waits.empty() ? background_ : awaited_).push_back(key);
  if (threads_running_ == kMaxThreads) return;
  ++threads_running_;
  threads_.Spawn([this](const std::stop_token& stop) {
    while (RunNext(stop)) {
    }
  });
}

std::optional<UploadQueue::Key> UploadQueue::Dequeue() {
  while (!stopped_) {
    const bool background = awaited_.empty();
    std::deque<Key>& queue = background ? background_ : awaited_;
    if (queue.empty() || (background && background_running_ >= kMaxBackgroundThreads)) break;
    const Key key = queue.front();
    queue.pop_front();
    const auto job = jobs_.find(key);
    if (job != jobs_.end() && job->second.phase == Job::Phase::kQueued) return key;
  }
  return std::nullopt;
}

bool UploadQueue::RunNext(const std::stop_token& stop) {
  std::optional<Key> key;
  Upload upload;
  std::list<Wait> waits;
  {
    const MutexLock lock(mutex_);
    key = Dequeue();
    if (!key) {
      --threads_running_;
      return false;
    }
    Job& job = jobs_.at(*key);
    job.phase = Job::Phase::kRunning;
    upload = job.upload;
    waits.swap(job.waits);
    if (waits.empty()) ++background_running_;
  }
  const absl::Status result = RunAttempt(upload, waits, stop);
  {
    const MutexLock lock(mutex_);
    if (waits.empty()) --background_running_;
    Finish(*key, result, waits);
  }
  for (const Wait& wait : waits) wait.done(result);
  return true;
}

// An upload for a waiting writer may replace another node's file. So it is cancelled when its last
// writer is killed, and the file is sent again on a condition.
absl::Status UploadQueue::RunAttempt(const Upload& upload, const std::list<Wait>& waits,
                                     const std::stop_token& stop) {
  const auto is_writer = [](const Wait& wait) {
    return wait.role == Waiting::kWriter && !wait.stop.stop_requested();
  };
  if (std::ranges::none_of(waits, is_writer))
    return upload(waits.empty() ? Waiting::kNobody : Waiting::kSync, stop);

  const std::stop_source attempt;
  const auto cancel_if_abandoned = [&] {
    if (stop.stop_requested() || std::ranges::none_of(waits, is_writer)) attempt.request_stop();
  };
  std::list<std::stop_callback<decltype(cancel_if_abandoned)>> watches;
  watches.emplace_back(stop, cancel_if_abandoned);
  for (const Wait& wait : waits) watches.emplace_back(wait.stop, cancel_if_abandoned);
  absl::Status result = upload(Waiting::kWriter, attempt.get_token());
  if (!absl::IsCancelled(result) || stop.stop_requested() || !attempt.stop_requested())
    return result;
  return upload(Waiting::kSync, stop);
}

void UploadQueue::Finish(const Key& key, const absl::Status& result, std::list<Wait>& waits) {
  const absl::Time now = clock_.Now();
  const bool transient = origin::IsTransient(result);
  if (result.ok() || transient) outage_ = result;
  Job& job = jobs_.at(key);
  for (auto next = waits.begin(); transient && next != waits.end();) {
    const auto wait = next++;
    wait->deadline = std::min(wait->deadline, now + wait->timeout);
    wait->error = result;
    if (now < wait->deadline) job.waits.splice(job.waits.end(), waits, wait);
  }
  if (job.waits.empty()) {
    jobs_.erase(key);
  } else if (transient) {
    job.phase = Job::Phase::kDelayed;
    job.retry_at = now + job.backoff.Next();
  } else {
    Enqueue(key, job);
  }
}

void UploadQueue::Tick() {
  std::list<Wait> ended;
  {
    const MutexLock lock(mutex_);
    const absl::Time now = clock_.Now();
    for (auto& [key, job] : jobs_) {
      for (auto next = job.waits.begin(); next != job.waits.end();) {
        const auto wait = next++;
        // When every attempt hangs, a long queue would keep most waiters from getting one. So their
        // time runs while other uploads fail.
        if (wait->error.ok()) {
          const absl::Duration timeout = std::max(wait->timeout, absl::Seconds(1));
          wait->deadline =
              outage_.ok() ? absl::InfiniteFuture() : std::min(wait->deadline, now + timeout);
        }
        if (now < wait->deadline && !wait->stop.stop_requested()) continue;
        wait->error.Update(now < wait->deadline ? absl::CancelledError("stopped") : outage_);
        ended.splice(ended.end(), job.waits, wait);
      }
      if (job.phase == Job::Phase::kDelayed && now >= job.retry_at) Enqueue(key, job);
    }
  }
  for (const Wait& wait : ended) wait.done(wait.error);
}

void UploadQueue::Stop() {
  {
    const MutexLock lock(mutex_);
    stopped_ = true;
  }
  threads_.StopAndJoin();
  std::map<Key, Job> jobs;
  {
    const MutexLock lock(mutex_);
    jobs.swap(jobs_);
  }
  for (const auto& [key, job] : jobs) {
    for (const Wait& wait : job.waits) wait.done(absl::CancelledError("stopped"));
  }
}

}  // namespace warmset::writing
