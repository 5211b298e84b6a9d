#include "cache/volume/directory_prefetcher.h"

#include <algorithm>
#include <vector>

#include "base/config/units.h"
#include "cache/volume/prewarm.h"
#include "cache/volume/source.h"

namespace warmset::volume {
namespace {

// Larger files have read-ahead of their own.
constexpr std::uint64_t kMaxFileBytes = fetch::kStripeBlocks * store::kBlockBytes;

// Credit is in bytes. A request costs something whatever its size, and so does a look at the store.
constexpr std::uint64_t kMinCost = 64 * kKiB;
constexpr std::uint64_t kCostOfALook = kMinCost / 16;
constexpr std::uint64_t kMaxCredit = 256 * kMiB;

// What may be fetched, in a volume's life, before it is known that the directory fits.
constexpr std::uint64_t kAllowancesInRoom = 16;
constexpr std::uint64_t kMaxAllowance = kGiB;

// Enough to keep every connection busy, and few enough not to stand before a stream's read-ahead.
constexpr std::uint64_t kMaxPendingBlocks = 1024;

constexpr absl::Duration kEpochEndsAfter = absl::Seconds(10);
constexpr absl::Duration kRestAfterFailure = absl::Minutes(1);

// So many misses at either end may be of other things, such as a file of labels.
constexpr std::size_t kStrays = 2;

std::uint64_t CostOf(std::uint64_t size) { return std::max(size, kMinCost); }

// On a disk, at most.
std::uint64_t RoomFor(std::uint64_t size) { return size + store::kPageBytes; }

std::string CommonDirectory(std::string_view one, std::string_view other) {
  const std::string_view common =
      one.substr(0, std::ranges::mismatch(one, other).in1 - one.begin());
  return std::string(common.substr(0, common.rfind('/') + 1));
}

}  // namespace

void DirectoryPrefetcher::NoteMiss(const origin::Object& file) {
  if (file.size > kMaxFileBytes) return;
  const absl::Time now = Clock::Real().Now();
  const MutexLock lock(mutex_);
  if (now - std::exchange(last_miss_, now) > kEpochEndsAfter) {
    misses_.clear();
    scope_.reset();
    credit_ = 0;
  }
  if (now < rest_until_ || std::ranges::count(misses_, file.key) > 0) return;
  credit_ = std::min(credit_ + kFilesPerMiss * CostOf(file.size), kMaxCredit);
  if (misses_.size() == kMissesOfAnEpoch) misses_.pop_front();
  misses_.push_back(file.key);
  if (misses_.size() < kMissesOfAnEpoch) return;

  std::vector<std::string_view> paths(misses_.begin(), misses_.end());
  std::ranges::sort(paths);
  std::string directory = CommonDirectory(paths[kStrays], paths[paths.size() - 1 - kStrays]);
  if (scope_) directory = CommonDirectory(directory, *scope_);
  if (std::exchange(scope_, directory) != directory) exhausted_ = false;
  missed_.NotifyOne();
  if (!exhausted_ && !std::exchange(running_, true)) {
    threads_.Spawn(std::bind_front(&DirectoryPrefetcher::Run, this));
  }
}

void DirectoryPrefetcher::Run(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] {
    const MutexLock lock(mutex_);
    missed_.NotifyOne();
  });
  const FetchPlan plan{.files = [&](const auto& fetch) { return WalkScope(fetch, stop); },
                       .urgency = fetch::Urgency::kReadAhead,
                       .max_pending_blocks = kMaxPendingBlocks};
  const absl::Status status =
      FetchMissing(store_, fetcher_, plan, {}, [](const CacheCounts&) {}, stop);
  const MutexLock lock(mutex_);
  running_ = false;
  if (!status.ok() && !absl::IsCancelled(status))
    rest_until_ = Clock::Real().Now() + kRestAfterFailure;
}

// From the latest miss to the scope's end, and then from its start.
absl::Status DirectoryPrefetcher::WalkScope(
    const std::function<absl::Status(const fetch::Source&)>& fetch, const std::stop_token& stop) {
  const std::uint64_t allowance =
      std::min(store_.RoomOf(owner_).max_bytes / kAllowancesInRoom, kMaxAllowance);
  std::optional<std::string> fitting;
  for (bool from_start = false;;) {
    std::string scope;
    std::string after;
    {
      const MutexLock lock(mutex_);
      if (!scope_) return absl::CancelledError("the epoch is over");
      scope = *scope_;
      if (!from_start && misses_.back().starts_with(scope)) after = misses_.back();
    }
    ASSIGN_OR_RETURN(const index::State state, index_.GetState());
    const absl::Status walk = index_.WalkBelow(scope, after, [&](const index::File& file) {
      if (file.node.size > kMaxFileBytes) return Spend(kCostOfALook, scope, stop);
      const fetch::Source source = SourceOf(origin_, file);
      const bool missing = !MissingIn(store_, source, source.AllBlocks()).empty();
      RETURN_IF_ERROR(Spend(missing ? CostOf(file.node.size) : kCostOfALook, scope, stop));
      if (!missing) return absl::OkStatus();
      const std::uint64_t room = RoomFor(file.node.size);
      if (allowance_used_bytes_ + room <= allowance) {
        allowance_used_bytes_ += room;
      } else if (fitting != scope) {
        RETURN_IF_ERROR(CheckFits(scope, stop));
        fitting = scope;
      }
      return fetch(source);
    });
    from_start = walk.ok();
    if (absl::IsAborted(walk) || (walk.ok() && !after.empty())) continue;
    const MutexLock lock(mutex_);
    const bool too_large = absl::IsOutOfRange(walk);
    exhausted_ = (too_large || (walk.ok() && state.listed)) && scope_ == scope;
    return too_large ? absl::OkStatus() : walk;
  }
}

absl::Status DirectoryPrefetcher::CheckFits(const std::string& scope, const std::stop_token& stop) {
  std::uint64_t left = store_.RoomOf(owner_).left_bytes;
  return index_.WalkBelow(scope, "", [&](const index::File& file) {
    if (stop.stop_requested()) return absl::CancelledError("stopped");
    const fetch::Source source = SourceOf(origin_, file);
    for (const fetch::BlockRange run : MissingIn(store_, source, source.AllBlocks())) {
      const std::uint64_t room = RoomFor(source.BytesIn(run));
      if (room > left) return absl::OutOfRangeError("the directory does not fit");
      left -= room;
    }
    return absl::OkStatus();
  });
}

absl::Status DirectoryPrefetcher::Spend(std::uint64_t cost, const std::string& scope,
                                        const std::stop_token& stop) {
  const MutexLock lock(mutex_);
  while (credit_ < cost && scope_ == scope && !stop.stop_requested() &&
         missed_.WaitFor(mutex_, kEpochEndsAfter)) {
  }
  if (scope_ != scope) return absl::AbortedError("the scope has changed");
  if (credit_ < cost || stop.stop_requested()) return absl::CancelledError("the epoch is over");
  credit_ -= cost;
  return absl::OkStatus();
}

}  // namespace warmset::volume
