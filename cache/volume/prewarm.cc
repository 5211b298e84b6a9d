#include "cache/volume/prewarm.h"

#include "base/units.h"

namespace warmset::volume {
namespace {

// Enough to keep every connection and the disk busy, and little enough to end soon after a stop.
constexpr std::uint64_t kMostAskedBytes = 256 * kMiB;
constexpr std::uint64_t kMostAskedBlocks = 8192;

constexpr absl::Duration kProgressEvery = absl::Milliseconds(200);

absl::Status WalkSelected(Volume& volume, const Globs& selection, const std::stop_token& stop,
                          const std::function<absl::Status(const fetch::Source&)>& visit) {
  return volume.index().WalkFiles([&](const index::File& file) {
    if (stop.stop_requested()) return absl::CancelledError("stopped");
    return selection.Match(file.path) ? visit(volume.SourceOf(file)) : absl::OkStatus();
  });
}

// The blocks that one prewarm has asked for. The fetcher's callbacks share it, and may outlive it.
class Orders {
 public:
  struct Tally {
    std::uint64_t open_blocks = 0;
    std::uint64_t open_bytes = 0;
    std::uint64_t stored_bytes = 0;
    absl::Status error;     // The first.
    bool hopeless = false;  // The rest would fail too.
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
    if (status.ok()) tally_.stored_bytes += bytes;
    tally_.error.Update(status);
    tally_.hopeless |= origin::IsTransient(status) || absl::IsUnauthenticated(status);
    closed_.NotifyOne();
  }

  // Waits a little, if more than `most_blocks` or too many bytes are open.
  Tally Await(std::uint64_t most_blocks) {
    const MutexLock lock(mutex_);
    if (!Within(tally_, most_blocks)) closed_.WaitFor(mutex_, kProgressEvery);
    return tally_;
  }

  static bool Within(const Tally& tally, std::uint64_t most_blocks) {
    return tally.open_blocks <= most_blocks && tally.open_bytes <= kMostAskedBytes;
  }

 private:
  Mutex mutex_;
  CondVar closed_;
  Tally tally_ ABSL_GUARDED_BY(mutex_);
};

// Returns the first error that any block met.
absl::Status FetchMissing(Volume& volume, const Globs& selection, const Census& before,
                          const std::function<void(const Census&)>& on_progress,
                          const std::stop_token& stop) {
  const auto orders = std::make_shared<Orders>();
  Orders::Tally tally;
  absl::Time next_progress = absl::InfinitePast();
  const auto await = [&](std::uint64_t most_blocks) {
    do {
      tally = orders->Await(most_blocks);
      if (Clock::Real().Now() < next_progress) continue;
      next_progress = Clock::Real().Now() + kProgressEvery;
      Census now = before;
      now.cached_bytes = std::min(before.cached_bytes + tally.stored_bytes, before.bytes);
      on_progress(now);
    } while (!Orders::Within(tally, most_blocks) && !stop.stop_requested());
  };

  const absl::Status walk = WalkSelected(volume, selection, stop, [&](const fetch::Source& source) {
    for (const fetch::BlockRange run : MissingIn(volume.store(), source, source.AllBlocks())) {
      await(kMostAskedBlocks);
      if (tally.hopeless) return tally.error;
      if (stop.stop_requested()) break;
      orders->Open(run.end - run.first, source.BytesIn(run));
      volume.fetcher().Prefetch(std::make_shared<fetch::Source>(source), run,
                                fetch::Urgency::kPrewarm, std::bind_front(&Orders::Close, orders));
    }
    return absl::OkStatus();
  });
  await(0);
  return walk.ok() ? tally.error : walk;
}

}  // namespace

absl::StatusOr<Census> TakeCensus(Volume& volume, const Globs& selection,
                                  const std::stop_token& stop) {
  Census census;
  RETURN_IF_ERROR(WalkSelected(volume, selection, stop, [&](const fetch::Source& source) {
    std::uint64_t missing = 0;
    for (const fetch::BlockRange run : MissingIn(volume.store(), source, source.AllBlocks())) {
      missing += source.BytesIn(run);
    }
    ++census.files;
    census.bytes += source.object.size;
    census.cached_files += missing == 0 ? 1 : 0;
    census.cached_bytes += source.object.size - missing;
    return absl::OkStatus();
  }));
  return census;
}

absl::Status Prewarm(Volume& volume, const Globs& selection,
                     const std::function<void(const Census&)>& on_progress,
                     const std::stop_token& stop) {
  RETURN_IF_ERROR(volume.lister().AwaitListing(absl::InfiniteDuration(), stop));
  ASSIGN_OR_RETURN(Census census, TakeCensus(volume, selection, stop));
  if (census.files == 0) return absl::NotFoundError("no file matches");

  // A refresh or an eviction can undo some of a round, so go on for as long as rounds gain ground.
  absl::Status cause;
  for (std::uint64_t missing = UINT64_MAX; cause.ok() && census.cached_bytes < census.bytes &&
                                           census.bytes - census.cached_bytes < missing;) {
    missing = census.bytes - census.cached_bytes;
    cause = FetchMissing(volume, selection, census, on_progress, stop);
    ASSIGN_OR_RETURN(census, TakeCensus(volume, selection, stop));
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
