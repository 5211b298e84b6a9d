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
                       .priority = fetch::Priority::kReadAhead,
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
    Credit credit = Credit::kGranted;
    bool fits = true;
    const auto spend = [&](std::uint64_t cost) {
      credit = Spend(cost, scope, stop);
      return credit == Credit::kGranted ? absl::OkStatus() : absl::CancelledError("no credit");
    };
    const absl::Status walk = index_.WalkBelow(scope, after, [&](const index::File& file) {
      if (file.node.size > kMaxFileBytes) return spend(kCostOfALook);
      const fetch::Source source = SourceOf(origin_, file);
      const bool missing = !MissingIn(store_, source, source.AllBlocks()).empty();
      RETURN_IF_ERROR(spend(missing ? CostOf(file.node.size) : kCostOfALook));
      if (!missing) return absl::OkStatus();
      const std::uint64_t room = RoomFor(file.node.size);
      if (allowance_used_bytes_ + room <= allowance) {
        allowance_used_bytes_ += room;
      } else if (fitting != scope) {
        ASSIGN_OR_RETURN(fits, Fits(scope, stop));
        if (!fits) return absl::CancelledError("the directory does not fit");
        fitting = scope;
      }
      return fetch(source);
    });
    from_start = walk.ok();
    if (credit == Credit::kScopeChanged || (walk.ok() && !after.empty())) continue;
    const MutexLock lock(mutex_);
    exhausted_ = (!fits || (walk.ok() && state.listed)) && scope_ == scope;
    return fits ? walk : absl::OkStatus();
  }
}

absl::StatusOr<bool> DirectoryPrefetcher::Fits(const std::string& scope,
                                               const std::stop_token& stop) {
  std::uint64_t left = store_.RoomOf(owner_).left_bytes;
  bool fits = true;
  const absl::Status walk = index_.WalkBelow(scope, "", [&](const index::File& file) {
    if (stop.stop_requested()) return absl::CancelledError("stopped");
    const fetch::Source source = SourceOf(origin_, file);
    for (const fetch::BlockRange run : MissingIn(store_, source, source.AllBlocks())) {
      const std::uint64_t room = RoomFor(source.BytesIn(run));
      fits = room <= left;
      if (!fits) return absl::CancelledError("that is enough");
      left -= room;
    }
    return absl::OkStatus();
  });
  if (fits) RETURN_IF_ERROR(walk);
  return fits;
}

DirectoryPrefetcher::Credit DirectoryPrefetcher::Spend(std::uint64_t cost, const std::string& scope,
                                                       const std::stop_token& stop) {
  const MutexLock lock(mutex_);
  while (credit_ < cost && scope_ == scope && !stop.stop_requested() &&
         missed_.WaitFor(mutex_, kEpochEndsAfter)) {
  }
  if (scope_ != scope) return Credit::kScopeChanged;
  if (credit_ < cost || stop.stop_requested()) return Credit::kEpochOver;
  credit_ -= cost;
  return Credit::kGranted;
}

}  // namespace warmset::volume
