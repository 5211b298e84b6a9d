#include "cache/index/lister.h"

#include "absl/time/clock.h"
#include "base/backoff.h"
#include "base/log.h"

namespace warmset::index {
namespace {

// A caller is waiting for the result of a first attempt, so its timeout is short. Retries get the
// long one.
constexpr absl::Duration kFirstTimeout = absl::Seconds(3);
constexpr absl::Duration kTimeout = absl::Minutes(5);

constexpr int kMaxDirectoryThreads = 16;
constexpr std::size_t kNamesPerInvalidation = 8192;
constexpr absl::Duration kMaxInvalidationWait = absl::Seconds(1);

// The share of the time that may go to listings which the pin keeps refusing.
constexpr double kRefusedListingShare = 0.02;

// Replaces long_listing_time while this node waits for a peer's listing, because no entries arrive
// by which to judge the listing's length.
constexpr absl::Duration kLongPeerListingTime = absl::Seconds(1);

// S3 dates objects in whole seconds, so what it held at a time is settled only a little later.
constexpr absl::Duration kHistorySettles = absl::Seconds(2);

}  // namespace

Lister::Lister(Index& index, origin::Origin& origin, Clock& clock, Options options)
    : index_(index), origin_(origin), clock_(clock), options_(std::move(options)) {
  const State state = index_.GetState().value_or(State());
  {
    const MutexLock lock(mutex_);
    listed_ = state.listed;
    pin_ = options_.pin;
    requested_ = state.listed && !state.half_applied && state.Shown().Check(pin_).ok() ? 0 : 1;
    long_listing_ = state.rebuilt;
  }
  threads_.Spawn([this](const std::stop_token& stop) { Run(stop); });
  // After a rebuild, the kernel's cached names point to lost inodes. Invalidating the names in the
  // root also drops all the names below them.
  if (state.rebuilt) WhenListed(kRoot, [this](const absl::Status&) { ScheduleInvalidation(); });
}

Lister::~Lister() { listed_or_closing_.request_stop(); }

void Lister::SetPin(const Pin& pin) {
  const MutexLock lock(mutex_);
  if (std::exchange(pin_, pin) == pin) return;
  refused_until_ = absl::InfinitePast();
  if (Shown().Check(pin_).ok() && health_.error.ok() && !health_.listing) return;
  ++requested_;
  changed_.NotifyAll();
}

bool Lister::SuitsPin() const {
  const MutexLock lock(mutex_);
  return Shown().Check(pin_).ok();
}

Pin Lister::GetPin() const {
  const MutexLock lock(mutex_);
  return pin_;
}

// With `as-of` alone, the first listing of that time gives the fingerprint to expect.
absl::Status Lister::CheckAgainstPin(const Snapshot& snapshot) const {
  const MutexLock lock(mutex_);
  const bool keeps_first = pin_.as_of && Shown().Check(pin_).ok();
  return snapshot.Check(keeps_first ? Pin{pin_.as_of, Shown().fingerprint} : pin_);
}

absl::Status Lister::AwaitListing(absl::Duration timeout, const std::stop_token& stop) {
  return Await(Goal::kListing, timeout, stop);
}

absl::Status Lister::Refresh(absl::Duration timeout, const std::stop_token& stop) {
  return Await(Goal::kFreshness, timeout, stop);
}

absl::Status Lister::Await(Goal goal, absl::Duration timeout, const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { Wake(); });
  const absl::Time deadline = Clock::Real().Now() + timeout;
  const MutexLock lock(mutex_);
  const auto reached = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return goal == Goal::kListing && listed_ && Shown().Check(pin_).ok();
  };
  if (reached()) return absl::OkStatus();
  if (goal == Goal::kListing && attempted_ == requested_ && Clock::Real().Now() < refused_until_)
    return health_.error;
  // Request a new attempt instead of returning an old error, whose cause may have been fixed.
  if (goal == Goal::kFreshness || attempted_ == requested_) ++requested_;
  refresh_requested_ |= goal == Goal::kFreshness;
  const std::uint64_t request = requested_;
  changed_.NotifyAll();

  while (!reached() && satisfied_ < request) {
    if (attempted_ >= request && !IsThrottled(health_.error)) return health_.error;
    if (stop.stop_requested()) return absl::CancelledError("stopped");
    if (!changed_.WaitFor(mutex_, deadline - Clock::Real().Now())) {
      if (!health_.error.ok()) return health_.error;
      return Error(Code::kDeadlineExceeded, "listing the source is taking over {}",
                   absl::FormatDuration(timeout));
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
  // Invalidate the names that a previous server changed but had not invalidated when it died.
  if (index_.GetState().value_or(State()).listed) FlushStale().IgnoreError();

  Backoff backoff(absl::Milliseconds(500), absl::Minutes(1));
  while (true) {
    std::uint64_t request = 0;
    bool short_timeout = false;
    bool sync_only = false;
    bool fresh = false;
    {
      const MutexLock lock(mutex_);
      const absl::Time retry_at =
          health_.error.ok() ? absl::InfiniteFuture()
                             : std::max(Clock::Real().Now() + backoff.Next(), refused_until_);
      while (attempted_ == requested_ && !sync_requested_ && !stop.stop_requested() &&
             changed_.WaitFor(mutex_, retry_at - Clock::Real().Now())) {
      }
      if (stop.stop_requested()) return;
      request = requested_;
      const bool first_attempt = attempted_ < request;
      // While the origin has returned few entries, time out early: a peer may have a listing by the
      // next attempt.
      short_timeout = first_attempt || (options_.peers != nullptr && !listed_ && !long_listing_);
      sync_only = std::exchange(sync_requested_, false) && !first_attempt;
      fresh = listed_ || refresh_requested_ || !options_.accept_saved_listing;
      health_.listing = !sync_only;
    }
    if (sync_only) {
      if (LoadFromPeer(ListingSource::Which::kNewest, stop)) FinishListing().IgnoreError();
      continue;
    }
    const absl::Time began = Clock::Real().Now();
    const std::uint64_t pages = health().pages;
    absl::Status status = ListAll(fresh, short_timeout ? kFirstTimeout : kTimeout, stop);
    // A pinned volume cannot start without the whole listing, and an origin that sent pages is up.
    if (short_timeout && origin::IsTransient(status) && !GetPin().empty() && health().pages > pages)
      status = ListAll(fresh, kTimeout, stop);
    if (status.ok()) backoff.Reset();
    // Do not log before any credentials are verified: admission returns the same error to its
    // caller.
    if (!status.ok() && !stop.stop_requested() &&
        !index_.GetState().value_or(State()).verified_identity.empty()) {
      LogWarning("{}; will list again", Message(status));
    }

    const MutexLock lock(mutex_);
    health_ = {.error = status, .pages = health_.pages};
    const Reason reason = ReasonOf(status);
    refused_until_ = reason == Reason::kWrongFingerprint || reason == Reason::kNoHistory
                         ? began + (Clock::Real().Now() - began) / kRefusedListingShare
                         : absl::InfinitePast();
    attempted_ = request;
    if (status.ok()) satisfied_ = request;
    changed_.NotifyAll();
  }
}

absl::Status Lister::ListAll(bool fresh, absl::Duration timeout, const std::stop_token& stop) {
  using enum ListingSource::Which;
  const Pin pin = GetPin();
  if (!pin.empty() && SuitsPin()) {
    RETURN_IF_ERROR(index_.Edit([](Editor& editor) {
      editor.state().listed_at = absl::Now();  // The next scheduled refresh counts from here.
      return absl::OkStatus();
    }));
    return FinishListing();
  }
  if (!pin.empty() && LoadFromPeer(kSaved, stop)) return FinishListing();
  if (fresh ? LoadFromPeer(kFresh, stop) : LoadFromPeer(kSaved, stop) || LoadFromPeer(kFirst, stop))
    return FinishListing();
  if (pin.as_of) Clock::Real().SleepFor(*pin.as_of + kHistorySettles - absl::Now(), stop);
  absl::Status status =
      MakeFullLoader().FromOrigin(origin_, {.timeout = timeout, .stop = stop, .as_of = pin.as_of});
  if (status.ok()) return FinishListing();
  bool awaited = false;
  {
    const MutexLock lock(mutex_);
    awaited = refresh_requested_ && !listed_;
  }
  // If the origin is down and there is no listing yet, fall back to a peer's saved listing. The
  // caller of Refresh still gets the error.
  if (origin::IsTransient(status) && awaited && LoadFromPeer(kSaved, stop)) {
    RETURN_IF_ERROR(FinishListing());
  }
  return status;
}

bool Lister::LoadFromPeer(ListingSource::Which which, const std::stop_token& stop) {
  if (options_.peers == nullptr) return false;
  SetLoadingFromPeer(true);
  const absl::Status status =
      MakeFullLoader().FromPeer(*options_.peers, {.which = which, .stop = stop, .pin = GetPin()});
  SetLoadingFromPeer(false);
  if (!status.ok() && ReasonOf(status) != Reason::kNoPeer && !stop.stop_requested()) {
    LogWarning("cannot take a listing from another node: {}", Message(status));
  }
  return status.ok();
}

void Lister::SetLoadingFromPeer(bool loading) {
  const MutexLock lock(mutex_);
  health_.loading_from_peer = loading;
  changed_.NotifyAll();
}

absl::Status Lister::FinishListing() {
  // Release the waiting readers first: each holds a directory lock in the kernel, which
  // invalidation needs.
  SetFlag(&Lister::listed_);
  Wake();  // The new listing may be the first to suit the pin.
  listed_or_closing_.request_stop();
  return FlushStale();
}

void Lister::ScheduleInvalidation(std::function<void()> done) {
  {
    const MutexLock lock(mutex_);
    if (!next_invalidation_) {
      next_invalidation_ = std::make_shared<InvalidationWaiters>();
      threads_.Spawn([this, waiters = next_invalidation_](const std::stop_token&) {
        ReleaseAfterInvalidation(*waiters);
      });
    }
    next_invalidation_->callbacks.push_back(std::move(done));
  }
  ScheduleInvalidation();
}

void Lister::ReleaseAfterInvalidation(InvalidationWaiters& waiters) {
  const absl::Time deadline = Clock::Real().Now() + kMaxInvalidationWait;
  {
    const MutexLock lock(mutex_);
    while (!waiters.invalidated && changed_.WaitFor(mutex_, deadline - Clock::Real().Now())) {
    }
    if (next_invalidation_.get() == &waiters) next_invalidation_.reset();
  }
  for (const auto& done : waiters.callbacks) done();
}

void Lister::ScheduleInvalidation() {
  const MutexLock lock(mutex_);
  if (std::exchange(invalidation_scheduled_, true)) return;
  threads_.Spawn([this](const std::stop_token&) {
    const MutexLock flush_lock(flush_mutex_);
    std::shared_ptr<InvalidationWaiters> waiters;
    {
      const MutexLock lock(mutex_);
      invalidation_scheduled_ = false;
      waiters.swap(next_invalidation_);
    }
    FlushStaleLocked().IgnoreError();  // The names stay stale, for the next flush.
    if (!waiters) return;
    const MutexLock lock(mutex_);
    waiters->invalidated = true;
    changed_.NotifyAll();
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
  directory_queue_.push_back(directory);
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
      if (directory_queue_.empty()) {
        --directory_threads_;
        return;
      }
      directory = directory_queue_.front();
      directory_queue_.pop_front();
    }
    const absl::Time deadline = clock_.Now() + kTimeout;
    absl::Status status = ListDirectory(directory, stop);
    // After a failure, keep waiting: the full listing may still succeed.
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
  // Only a full listing can be compared with a pin.
  if (!GetPin().empty()) return absl::UnavailableError("the pinned listing has not arrived");
  {
    const std::stop_callback wake(stop, [this] { Wake(); });
    const MutexLock lock(mutex_);
    while (!long_listing_ && !stop.stop_requested()) {
      const absl::Duration timeout =
          health_.loading_from_peer ? kLongPeerListingTime : options_.long_listing_time;
      if (!changed_.WaitFor(mutex_, started_ + timeout - Clock::Real().Now())) break;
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
  if (options_.peers != nullptr && options_.accept_saved_listing &&
      MakeLoader([](std::uint64_t) {})
          .FromPeer(*options_.peers, {.directory = path, .stop = stop}, directory)
          .ok()) {
    return absl::OkStatus();
  }
  // If every node listed a huge directory, the origin would serve nearly a full listing to each. So
  // this listing pauses once it is long, while a peer's listing is on its way.
  const ListingLoader loader = MakeLoader([&](std::uint64_t entries) {
    const std::stop_callback wake(stop, [this] { Wake(); });
    const MutexLock lock(mutex_);
    while (entries >= options_.long_listing_entries && health_.loading_from_peer &&
           !stop.stop_requested()) {
      changed_.Wait(mutex_);
    }
  });
  return loader.FromOrigin(origin_, {.directory = path, .timeout = kTimeout, .stop = stop},
                           directory);
}

ListingLoader Lister::MakeLoader(std::function<void(std::uint64_t)> on_progress) const {
  return {index_, options_.file_name, options_.memory, std::move(on_progress),
          std::bind_front(&Lister::CheckAgainstPin, this)};
}

ListingLoader Lister::MakeFullLoader() {
  return MakeLoader([this](std::uint64_t entries) {
    if (entries >= options_.long_listing_entries) SetFlag(&Lister::long_listing_);
    const MutexLock lock(mutex_);
    ++health_.pages;
  });
}

void Lister::SetFlag(bool Lister::* flag) {
  const MutexLock lock(mutex_);
  if (!std::exchange(this->*flag, true)) changed_.NotifyAll();
}

void Lister::Wake() {
  const MutexLock lock(mutex_);
  changed_.NotifyAll();
}

}  // namespace warmset::index
