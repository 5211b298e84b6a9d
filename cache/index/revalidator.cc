#include "cache/index/revalidator.h"

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "cache/index/inspection.h"
#include "cache/index/listing_loader.h"
#include "cache/index/merge.h"
#include "cache/origin/mutator.h"

namespace warmset::index {
namespace {

constexpr int kMaxWorkers = 32;
constexpr absl::Duration kWarningInterval = absl::Minutes(1);

absl::Time Now() { return Clock::Real().Now(); }

bool MatchesEntry(const std::optional<Node>& node, const std::optional<origin::Entry>& entry) {
  if (!node || !entry) return !node && !entry;
  return IsSameFile(*node, *entry) && IsSameAttributes(*node, *entry);
}

absl::Status Apply(Editor& editor, Inode directory, const std::string& name,
                   const std::optional<origin::Entry>& entry) {
  if (entry && !entry->object.key.ends_with('/'))
    return editor.PutFile(directory, name, *entry).status();
  ASSIGN_OR_RETURN(std::optional<Node> node, editor.Find(directory, name));
  if (node && !IsDirectory(node->inode))
    RETURN_IF_ERROR(editor.Retire(*std::exchange(node, std::nullopt)));
  if (!entry) return absl::OkStatus();
  if (!node) {
    ASSIGN_OR_RETURN(node, editor.AddDirectory(directory, name));
  }
  return editor.SetAccess(node->inode, entry->access);
}

}  // namespace

void Revalidator::Close() {
  threads_.StopAndJoin();
  std::map<WaiterId, Waiter> waiters;
  {
    const MutexLock lock(mutex_);
    paused_until_ = absl::InfiniteFuture();
    waiters.swap(waiters_);
  }
  for (const auto& [id, waiter] : waiters) waiter.done();
}

void Revalidator::Check(Inode directory, const std::string& name, std::function<void()> done) {
  {
    const MutexLock lock(mutex_);
    const bool paused = Now() < paused_until_;
    // During a pause, one check at a time still runs, with no waiter, to detect that the origin has
    // recovered.
    if (!paused || workers_ == 0) {
      const auto [pending, added] = names_.try_emplace({directory, name});
      if (added) queue_.push_back(pending->first);
      if (added && workers_ < kMaxWorkers) {
        ++workers_;
        threads_.Spawn([this](const std::stop_token& stop) { RunWorker(stop); });
      }
      if (!paused) {
        pending->second.push_back(next_waiter_id_);
        waiters_[next_waiter_id_++] = {Now() + options_.timeout, std::move(done)};
        if (!std::exchange(expiry_running_, true)) {
          threads_.Spawn([this](const std::stop_token& stop) { ExpireWaiters(stop); });
        }
        return;
      }
    }
  }
  done();
}

void Revalidator::RunWorker(const std::stop_token& stop) {
  while (true) {
    Name name;
    std::vector<WaiterId> ids;
    {
      const MutexLock lock(mutex_);
      if (queue_.empty() || stop.stop_requested()) {
        --workers_;
        return;
      }
      name = std::move(queue_.front());
      queue_.pop_front();
      ids = std::exchange(names_.at(name), {});
      // Waiters time out in order of arrival, so if the last one is gone, all of them are.
      if (!ids.empty() && !waiters_.contains(ids.back())) {
        names_.erase(name);
        continue;
      }
    }
    const absl::Status status = Update(name, stop);
    // After a transient error the waiters stay. ExpireWaiters times them out and starts the pause.
    if (!origin::IsTransient(status)) Release(ids);

    const MutexLock lock(mutex_);
    if (!status.ok() && !stop.stop_requested() && Now() >= next_warning_at_) {
      LogWarning("cannot revalidate a name at the origin, so it is served as it was last seen: {}",
                 Message(status));
      next_warning_at_ = Now() + kWarningInterval;
    }
    if (names_.at(name).empty()) {
      names_.erase(name);
    } else {
      queue_.push_back(std::move(name));
    }
  }
}

void Revalidator::ExpireWaiters(const std::stop_token& stop) {
  while (true) {
    absl::Duration left;
    WaiterId oldest = 0;
    {
      const MutexLock lock(mutex_);
      if (waiters_.empty()) {
        expiry_running_ = false;
        return;
      }
      oldest = waiters_.begin()->first;
      left = waiters_.begin()->second.deadline - Now();
      if (left <= absl::ZeroDuration()) paused_until_ = Now() + options_.pause;
    }
    if (left <= absl::ZeroDuration()) {
      Release({oldest});
    } else if (!Clock::Real().SleepFor(left, stop)) {
      return;
    }
  }
}

void Revalidator::Release(const std::vector<WaiterId>& ids) {
  std::vector<std::function<void()>> released;
  {
    const MutexLock lock(mutex_);
    for (const WaiterId id : ids) {
      if (auto waiter = waiters_.extract(id)) released.push_back(std::move(waiter.mapped().done));
    }
  }
  for (const auto& done : released) done();
}

absl::Status Revalidator::Update(const Name& name, const std::stop_token& stop) {
  const Inode directory = name.first;
  const std::string& child = name.second;
  if (child.empty()) return RelistDirectory(directory, options_.timeout, stop);
  const PathHolds::Watch watch(index_.holds());
  std::optional<Node> node;
  std::string key;
  {
    ASSIGN_OR_RETURN(const Tree tree, index_.Read());
    ASSIGN_OR_RETURN(const std::optional<Node> parent, tree.Get(directory));
    if (!parent || parent->retired) return absl::OkStatus();
    ASSIGN_OR_RETURN(node, tree.Find(directory, child));
    ASSIGN_OR_RETURN(const State state, tree.GetState());
    const bool is_source = node ? node->is_source
                                : state.files == 0 && origin_.mutator() == nullptr &&
                                      name == Name(kRoot, options_.file_name);
    if (!is_source) {
      ASSIGN_OR_RETURN(key, tree.PathOf({.parent = directory, .name = child}));
    }
  }
  if (origin::IsScratchName(child) || watch.Covers(key)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<origin::Entry> entry, QueryOrigin(key, node, stop));
  const bool inspected = origin_.mutator() != nullptr && origin_.mutator()->IsInWritableSource(key);
  if (inspected ? MatchesInspection(node, entry) : MatchesEntry(node, entry))
    return absl::OkStatus();
  // A directory is gone. Listing its parent retires it in steps, and spares the held paths in it.
  if (inspected && node && IsDirectory(node->inode) && !(entry && entry->object.key.ends_with('/')))
    return RelistDirectory(directory, options_.timeout, stop);

  RETURN_IF_ERROR(index_.Edit([&](Editor& editor) -> absl::Status {
    // Check again: a refresh or a writer may have changed the index during the request.
    ASSIGN_OR_RETURN(const std::optional<Node> parent, editor.Get(directory));
    if (!parent || parent->retired || watch.Covers(key)) return absl::OkStatus();
    return (inspected ? ApplyInspection : Apply)(editor, directory, child, entry);
  }));
  options_.on_change();
  return absl::OkStatus();
}

absl::Status Revalidator::RelistDirectory(Inode directory, absl::Duration timeout,
                                          const std::stop_token& stop) {
  const absl::Time started = Now();
  ASSIGN_OR_RETURN(Merge merge, Merge::Begin(index_, options_.file_name));
  // Resolve the path after the merge begins, so that the merge sees any rename that changes it.
  std::string path;
  {
    ASSIGN_OR_RETURN(const Tree tree, index_.Read());
    ASSIGN_OR_RETURN(const std::optional<Node> node, tree.Get(directory));
    if (!node || node->retired) return absl::OkStatus();
    ASSIGN_OR_RETURN(path, tree.PathOf({.parent = directory}));
  }
  RETURN_IF_ERROR(origin_.List(
      {.directory = path, .timeout = timeout, .stop = stop}, [&](std::vector<origin::Entry> page) {
        InspectNewDirectories(directory, page, started + options_.timeout / 3, stop);
        return merge.AddPage(page);
      }));
  EndPauseIfTimely(started);
  absl::Status status = merge.SweepDirectory(directory, stop);
  if (status.ok()) status = merge.ApplyDirectory(directory, stop);
  options_.on_change();
  return status;
}

// A bucket listing gives no mode for a directory, and may name a directory that no longer exists.
// This queries each new directory in `page` for both, until `deadline`.
void Revalidator::InspectNewDirectories(Inode directory, std::vector<origin::Entry>& page,
                                        absl::Time deadline, const std::stop_token& stop) {
  origin::Mutator* const mutator = origin_.mutator();
  std::vector<origin::Entry> existing;
  for (origin::Entry& entry : page) {
    const std::string& key = entry.object.key;
    if (mutator != nullptr && key.ends_with('/') && !entry.access && Now() < deadline) {
      const std::string path = key.substr(0, key.size() - 1);
      const auto known = [&] {
        const absl::StatusOr<Tree> tree = index_.Read();
        return tree.ok() &&
               tree->Find(directory, path.substr(path.rfind('/') + 1)).value_or(std::nullopt);
      };
      const absl::StatusOr<origin::Entry> found = known() ? entry : mutator->Inspect(path, stop);
      if (absl::IsNotFound(found.status()) && mutator->CheckWritable(key, {.stop = stop}).ok())
        continue;
      if (found.ok() && found->object.key == key) entry.access = found->access;
    }
    existing.push_back(std::move(entry));
  }
  page = std::move(existing);
}

absl::StatusOr<std::optional<origin::Entry>> Revalidator::QueryOrigin(
    const std::string& key, const std::optional<Node>& known, const std::stop_token& stop) {
  const absl::Time started = Now();
  origin::Mutator* mutator = key.empty() ? nullptr : origin_.mutator();
  Backoff backoff(absl::Milliseconds(50), absl::Milliseconds(500));
  absl::StatusOr<origin::Entry> entry;
  do {
    if (mutator == nullptr) {
      entry = origin_.Stat(key, stop);
    } else if (known) {
      entry = mutator->InspectAgain(IsDirectory(known->inode) ? key + '/' : key, stop);
    } else {
      entry = mutator->Inspect(key, stop);
    }
  } while (origin::IsTransient(entry.status()) && Now() < started + options_.timeout &&
           Clock::Real().SleepFor(backoff.Next(), stop));
  if (!entry.ok() && !absl::IsNotFound(entry.status())) return entry.status();
  EndPauseIfTimely(started);
  if (!entry.ok()) return std::nullopt;
  return *std::move(entry);
}

// A reply that took longer than the timeout does not count as a recovery.
void Revalidator::EndPauseIfTimely(absl::Time started) {
  const MutexLock lock(mutex_);
  if (Now() < started + options_.timeout) paused_until_ = absl::InfinitePast();
}

}  // namespace warmset::index
