#include "cache/volume/prewarm.h"

#include "base/config/units.h"

namespace warmset::volume {
namespace {

// Enough to keep every connection and the disk busy, and little enough to end soon after a stop.
constexpr std::uint64_t kMaxAskedBytes = 256 * kMiB;

// It starts small, so that finding a full cache still full costs the origin little.
constexpr std::uint64_t kFirstAskedBytes = kMiB;

constexpr absl::Duration kProgressEvery = absl::Milliseconds(200);

// The blocks that one prewarm has asked for. The fetcher's callbacks share it, and may outlive it.
class Orders {
 public:
  struct Tally {
    std::uint64_t open_blocks = 0;
    std::uint64_t open_bytes = 0;
    std::uint64_t stored_bytes = 0;
    std::uint64_t closed_bytes = 0;
    absl::Status error;     // The first.
    absl::Status hopeless;  // The first that the rest would meet too.
  };

  void Open(std::uint64_t blocks, std::uint64_t bytes) {
    const MutexLock lock(mutex_);
    tally_.open_blocks += blocks;
    tally_.open_bytes += bytes;
  }

  void Close(std::uint64_t bytes, const absl::Status& status) {
    const MutexLock lock(mutex_);
    --tally_.open_blocks;
    tally_.open_bytes -= bytes;
    tally_.closed_bytes += bytes;
    if (status.ok()) tally_.stored_bytes += bytes;
    tally_.error.Update(status);
    if (origin::IsTransient(status) || absl::IsUnauthenticated(status)) {
      tally_.hopeless.Update(status);
    }
    closed_.NotifyOne();
  }

  // Waits a little, if more than `max_blocks` or too many bytes are open.
  Tally Await(std::uint64_t max_blocks) {
    const MutexLock lock(mutex_);
    if (!Within(tally_, max_blocks)) closed_.WaitFor(mutex_, kProgressEvery);
    return tally_;
  }

  static bool Within(const Tally& tally, std::uint64_t max_blocks) {
    const std::uint64_t window =
        std::min(kFirstAskedBytes + 2 * tally.closed_bytes, kMaxAskedBytes);
    return tally.open_blocks <= max_blocks && tally.open_bytes < window;
  }

 private:
  Mutex mutex_;
  CondVar closed_;
  Tally tally_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<CacheCounts> CountCached(Volume& volume, const Globs& selection,
                                        const std::stop_token& stop, const Slots& slots) {
  return CountCached(volume.store(), InventoryOf(volume, selection), stop, slots);
}

absl::Status FetchMissing(Volume& volume, const Load& load, const CacheCounts& before,
                          const OnProgress& on_progress, const std::stop_token& stop) {
  fetch::Throttle* const throttle = load.throttle;
  const auto orders = std::make_shared<Orders>();
  Orders::Tally tally;
  absl::Time next_progress = absl::InfinitePast();
  const auto await = [&](std::uint64_t max_blocks) {
    do {
      tally = orders->Await(max_blocks);
      if (Clock::Real().Now() < next_progress) continue;
      next_progress = Clock::Real().Now() + kProgressEvery;
      CacheCounts now = before;
      now.cached_bytes = std::min(before.cached_bytes + tally.stored_bytes, before.bytes);
      on_progress(now);
    } while (!Orders::Within(tally, max_blocks) && !stop.stop_requested());
  };
  const auto ask = [&](const fetch::Source& source, fetch::BlockRange run) {
    while (true) {
      await(load.max_open_blocks);
      if (!tally.hopeless.ok()) return tally.hopeless;
      if (stop.stop_requested()) return absl::CancelledError("stopped");
      const absl::Duration wait =
          throttle == nullptr ? absl::ZeroDuration() : throttle->Take(source.BytesIn(run));
      if (wait == absl::ZeroDuration()) break;
      Clock::Real().SleepFor(std::min(wait, kProgressEvery), stop);
    }
    orders->Open(run.end - run.first, source.BytesIn(run));
    volume.fetcher().Prefetch(std::make_shared<fetch::Source>(source), run, load.urgency,
                              std::bind_front(&Orders::Close, orders));
    return absl::OkStatus();
  };
  const auto ask_for_part = [&](const fetch::Source& source, fetch::BlockRange part) {
    for (fetch::BlockRange run : MissingIn(volume.store(), source, part)) {
      while (run.first < run.end) {
        // A request is no longer than a burst of the throttle, nor than what has proved to fit.
        const std::uint64_t max_bytes =
            std::min(tally.stored_bytes, throttle == nullptr ? UINT64_MAX : throttle->BurstBytes());
        const auto blocks = static_cast<std::uint32_t>(
            std::clamp<std::uint64_t>(max_bytes / store::kBlockBytes, 1, run.end - run.first));
        RETURN_IF_ERROR(ask(source, {run.first, run.first + blocks}));
        run.first += blocks;
      }
    }
    return absl::OkStatus();
  };

  const absl::Status walk = load.files([&](const fetch::Source& source) {
    if (stop.stop_requested()) return absl::CancelledError("stopped");
    for (const fetch::BlockRange part : PartsIn(load.slots, source)) {
      RETURN_IF_ERROR(ask_for_part(source, part));
    }
    return absl::OkStatus();
  });
  await(0);
  return walk.ok() ? tally.error : walk;
}

absl::Status Prewarm(Volume& volume, const Globs& selection, const OnProgress& on_progress,
                     const std::stop_token& stop, fetch::Throttle* throttle) {
  RETURN_IF_ERROR(volume.lister().AwaitListing(absl::InfiniteDuration(), stop));
  ASSIGN_OR_RETURN(CacheCounts census, CountCached(volume, selection, stop));
  if (census.files == 0) return absl::NotFoundError("no file matches");

  // A refresh or an eviction can undo some of a round, so go on for as long as rounds gain ground.
  absl::Status cause;
  for (std::uint64_t missing = UINT64_MAX; cause.ok() && census.cached_bytes < census.bytes &&
                                           census.bytes - census.cached_bytes < missing;) {
    missing = census.bytes - census.cached_bytes;
    cause = FetchMissing(volume, {.files = InventoryOf(volume, selection), .throttle = throttle},
                         census, on_progress, stop);
    ASSIGN_OR_RETURN(census, CountCached(volume, selection, stop));
  }
  on_progress(census);
  if (census.cached_bytes == census.bytes) return absl::OkStatus();

  if (cause.ok()) cause = absl::ResourceExhaustedError("the cache does not keep what it is given");
  return Annotate(cause, "{} of {} is cached, and {} in {} files is missing",
                  FormatBytes(census.cached_bytes), FormatBytes(census.bytes),
                  FormatBytes(census.bytes - census.cached_bytes),
                  census.files - census.cached_files);
}

}  // namespace warmset::volume
