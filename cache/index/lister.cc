#include "cache/index/lister.h"

#include "base/backoff.h"
#include "base/log.h"

namespace warmset::index {
namespace {

// Somebody is waiting to hear of a first attempt, so it gives up soon. The later ones hold on.
constexpr absl::Duration kFirstTimeout = absl::Seconds(3);
constexpr absl::Duration kTimeout = absl::Minutes(5);

constexpr int kMaxDirectoryThreads = 16;
constexpr std::size_t kNamesPerInvalidation = 8192;

// A node that waits for another's listing sees no entries by which to judge its length.
constexpr absl::Duration kLongLoanTime = absl::Seconds(1);

}  // namespace

Lister::Lister(Index& index, origin::Origin& origin, Clock& clock, Options options)
    : index_(index), origin_(origin), clock_(clock), options_(std::move(options)) {
  const State state = index_.GetState().value_or(State());
  {
    const MutexLock lock(mutex_);
    listed_ = state.listed;
    requested_ = state.listed && !state.half_applied ? 0 : 1;
    long_listing_ = state.rebuilt;
  }
  threads_.Spawn([this](const std::stop_token& stop) { Run(stop); });
  // The kernel's names lead to inodes that are lost. Dropping the root's drops all that are below.
  if (state.rebuilt) WhenListed(kRoot, [this](const absl::Status&) { ScheduleInvalidation(); });
}

Lister::~Lister() { listed_or_closing_.request_stop(); }

absl::Status Lister::AwaitListing(absl::Duration limit, const std::stop_token& stop) {
  return Await(Goal::kListing, limit, stop);
}

absl::Status Lister::Refresh(absl::Duration limit, const std::stop_token& stop) {
  return Await(Goal::kFreshness, limit, stop);
}

absl::Status Lister::Await(Goal goal, absl::Duration limit, const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { Wake(); });
  const absl::Time deadline = Clock::Real().Now() + limit;
  const MutexLock lock(mutex_);
  const auto reached = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return goal == Goal::kListing && listed_;
  };
  if (reached()) return absl::OkStatus();
  // An old failure is no answer: the cause may have been mended since.
  if (goal == Goal::kFreshness || attempted_ == requested_) ++requested_;
  fresh_wanted_ |= goal == Goal::kFreshness;
  const std::uint64_t request = requested_;
  changed_.NotifyAll();

  while (!reached() && satisfied_ < request) {
    if (attempted_ >= request && !IsThrottled(health_.error)) return health_.error;
    if (stop.stop_requested()) return absl::CancelledError("stopped");
    if (!changed_.WaitFor(mutex_, deadline - Clock::Real().Now())) {
      if (!health_.error.ok()) return health_.error;
      return Error(Code::kDeadlineExceeded, "listing the source is taking over {}",
                   absl::FormatDuration(limit));
    }
  }
  return absl::OkStatus();
}

Lister::Health Lister::health() const {
  const MutexLock lock(mutex_);
  return health_;
}

void Lister::Run(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { Wake(); });
  // What a server that died had changed, and not yet told the kernel.
  if (index_.GetState().value_or(State()).listed) FlushStale().IgnoreError();

  Backoff backoff(absl::Milliseconds(500), absl::Minutes(1));
  while (true) {
    std::uint64_t request = 0;
    bool hasty = false;
    bool follow = false;
    bool fresh = false;
    {
      const MutexLock lock(mutex_);
      const absl::Time retry =
          health_.error.ok() ? absl::InfiniteFuture() : Clock::Real().Now() + backoff.Next();
      while (attempted_ == requested_ && !following_ && !stop.stop_requested() &&
             changed_.WaitFor(mutex_, retry - Clock::Real().Now())) {
      }
      if (stop.stop_requested()) return;
      request = requested_;
      const bool first_attempt = attempted_ < request;
      // While the origin has given little, another node may have more by the next attempt.
      hasty = first_attempt || (options_.lenders != nullptr && !listed_ && !long_listing_);
      follow = std::exchange(following_, false) && !first_attempt;
      fresh = listed_ || fresh_wanted_ || !options_.accept_saved_listing;
      health_.listing = !follow;
    }
    if (follow) {
      if (Borrow(ListingSource::Which::kNewest, stop)) Settle().IgnoreError();
      continue;
    }
    const absl::Status status = ListAll(fresh, hasty ? kFirstTimeout : kTimeout, stop);
    if (status.ok()) backoff.Reset();
    // Until some credentials have been proved, whoever is trying to is told the same.
    if (!status.ok() && !stop.stop_requested() &&
        !index_.GetState().value_or(State()).proven_identity.empty()) {
      LogWarning("{}; will list again", Message(status));
    }

    const MutexLock lock(mutex_);
    health_ = {.error = status, .pages = health_.pages};
    attempted_ = request;
    if (status.ok()) satisfied_ = request;
    changed_.NotifyAll();
  }
}

absl::Status Lister::ListAll(bool fresh, absl::Duration timeout, const std::stop_token& stop) {
  using enum ListingSource::Which;
  if (fresh ? Borrow(kFresh, stop) : Borrow(kSaved, stop) || Borrow(kFirst, stop)) return Settle();
  absl::Status status = WholeIntake().FromOrigin(origin_, {.timeout = timeout, .stop = stop});
  if (status.ok()) return Settle();
  bool awaited = false;
  {
    const MutexLock lock(mutex_);
    awaited = fresh_wanted_ && !listed_;
  }
  // An old listing is better than none, for a caller of Refresh, who is told that it failed.
  if (origin::IsTransient(status) && awaited && Borrow(kSaved, stop)) {
    RETURN_IF_ERROR(Settle());
  }
  return status;
}

bool Lister::Borrow(ListingSource::Which which, const std::stop_token& stop) {
  if (options_.lenders == nullptr) return false;
  SetBorrowing(true);
  const absl::Status status =
      WholeIntake().FromLender(*options_.lenders, {.which = which, .stop = stop});
  SetBorrowing(false);
  if (!status.ok() && ReasonOf(status) != Reason::kNoPeer && !stop.stop_requested()) {
    LogWarning("cannot take a listing from another node: {}", Message(status));
  }
  return status.ok();
}

void Lister::SetBorrowing(bool borrowing) {
  const MutexLock lock(mutex_);
  health_.borrowing = borrowing;
  changed_.NotifyAll();
}

absl::Status Lister::Settle() {
  // Let waiting readers go first: each holds a directory's lock, which invalidating needs.
  Set(&Lister::listed_);
  listed_or_closing_.request_stop();
  return FlushStale();
}

void Lister::ScheduleInvalidation() {
  const MutexLock lock(mutex_);
  if (std::exchange(announcing_, true)) return;
  threads_.Spawn([this](const std::stop_token&) {
    const MutexLock flush_lock(flush_mutex_);
    {
      const MutexLock lock(mutex_);
      announcing_ = false;
    }
    FlushStaleLocked().IgnoreError();  // The names stay stale, for the next flush.
  });
}

absl::Status Lister::FlushStale() {
  const MutexLock lock(flush_mutex_);
  return FlushStaleLocked();
}

absl::Status Lister::FlushStaleLocked() {
  while (true) {
    std::vector<StaleName> names;
    {
      ASSIGN_OR_RETURN(const Tree tree, index_.Read());
      ASSIGN_OR_RETURN(names, tree.StaleNames(kNamesPerInvalidation));
    }
    if (names.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(options_.invalidate(names));
    RETURN_IF_ERROR(index_.Edit([&](Editor& editor) { return editor.ClearStale(names); }));
  }
}

void Lister::WhenListed(Inode directory, std::function<void(absl::Status)> done) {
  const MutexLock lock(mutex_);
  auto& waiters = waiting_[directory];
  waiters.push_back(std::move(done));
  if (waiters.size() > 1) return;
  wanted_.push_back(directory);
  if (directory_threads_ == kMaxDirectoryThreads) return;
  ++directory_threads_;
  threads_.Spawn([this](const std::stop_token&) { ServeDirectories(); });
}

void Lister::ServeDirectories() {
  const std::stop_token stop = listed_or_closing_.get_token();
  while (true) {
    Inode directory = 0;
    {
      const MutexLock lock(mutex_);
      if (wanted_.empty()) {
        --directory_threads_;
        return;
      }
      directory = wanted_.front();
      wanted_.pop_front();
    }
    const absl::Time deadline = clock_.Now() + kTimeout;
    absl::Status status = ListDirectory(directory, stop);
    // The whole listing may yet succeed where this one did not.
    if (!status.ok()) clock_.SleepFor(deadline - clock_.Now(), stop);

    std::vector<std::function<void(absl::Status)>> waiters;
    {
      const MutexLock lock(mutex_);
      if (listed_) status = absl::OkStatus();
      waiters = std::move(waiting_.extract(directory).mapped());
    }
    for (const auto& done : waiters) done(status);
  }
}

absl::Status Lister::ListDirectory(Inode directory, const std::stop_token& stop) {
  {
    const std::stop_callback wake(stop, [this] { Wake(); });
    const MutexLock lock(mutex_);
    while (!long_listing_ && !stop.stop_requested()) {
      const absl::Duration limit = health_.borrowing ? kLongLoanTime : options_.long_listing_time;
      if (!changed_.WaitFor(mutex_, started_ + limit - Clock::Real().Now())) break;
    }
  }
  if (stop.stop_requested()) return absl::CancelledError("stopped");

  std::string path;
  if (directory != kRoot) {
    ASSIGN_OR_RETURN(const Tree tree, index_.Read());
    ASSIGN_OR_RETURN(const std::optional<Node> node, tree.Get(directory));
    if (!node) return Error(Code::kUnavailable, "the index is being rebuilt");
    ASSIGN_OR_RETURN(path, tree.PathOf(*node));
    path += '/';
  }
  if (options_.lenders != nullptr && options_.accept_saved_listing &&
      IntakeWith([](std::uint64_t) {})
          .FromLender(*options_.lenders, {.directory = path, .stop = stop}, directory)
          .ok()) {
    return absl::OkStatus();
  }
  // A vast directory would cost the origin a whole listing from every node, so it waits for the
  // loan.
  const Intake intake = IntakeWith([&](std::uint64_t entries) {
    const std::stop_callback wake(stop, [this] { Wake(); });
    const MutexLock lock(mutex_);
    while (entries >= options_.long_listing_entries && health_.borrowing &&
           !stop.stop_requested()) {
      changed_.Wait(mutex_);
    }
  });
  return intake.FromOrigin(origin_, {.directory = path, .timeout = kTimeout, .stop = stop},
                           directory);
}

Intake Lister::IntakeWith(std::function<void(std::uint64_t)> on_progress) const {
  return {index_, options_.file_name, options_.memory, std::move(on_progress)};
}

Intake Lister::WholeIntake() {
  return IntakeWith([this](std::uint64_t entries) {
    if (entries >= options_.long_listing_entries) Set(&Lister::long_listing_);
    const MutexLock lock(mutex_);
    ++health_.pages;
  });
}

void Lister::Set(bool Lister::* flag) {
  const MutexLock lock(mutex_);
  if (!std::exchange(this->*flag, true)) changed_.NotifyAll();
}

void Lister::Wake() {
  const MutexLock lock(mutex_);
  changed_.NotifyAll();
}

}  // namespace warmset::index
