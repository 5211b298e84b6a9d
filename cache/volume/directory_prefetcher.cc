#include "cache/volume/directory_prefetcher.h"

#include <algorithm>
#include <set>
#include <vector>

#include "base/config/units.h"
#include "cache/volume/prewarm.h"
#include "cache/volume/source.h"

namespace warmset::volume {
namespace {

// Credit is in bytes. Every request has a minimum cost, and a lookup in the store has a small one.
constexpr std::uint64_t kMinCost = 64 * kKiB;
constexpr std::uint64_t kLookupCost = kMinCost / 16;

// The allowance is how much may be prefetched, over the volume's lifetime, without checking that
// the directory fits. It is a fraction of the volume's capacity, up to a maximum.
constexpr std::uint64_t kAllowanceDivisor = 16;
constexpr std::uint64_t kMaxAllowance = kGiB;

// Enough to keep every connection busy, but too few to delay the read-ahead of a sequential reader.
constexpr std::uint64_t kMaxPendingBlocks = 1024;

// Misses in more subdirectories than this suggest that the job reads the others too.
constexpr std::size_t kMaxSubdirectories = 8;

// Parallel readers that go in order still overtake each other by up to this many files.
constexpr std::size_t kOrderSlack = 8;
constexpr std::size_t kMaxFilesSkippedPerMiss = 3;
constexpr std::size_t kMaxFilesInspected = 4096;

constexpr std::uint64_t kTrialFilesPerRead = 2;
constexpr std::uint64_t kTrialScopeDivisor = 8;

constexpr absl::Duration kPauseAfterFailure = absl::Minutes(1);

std::uint64_t CostOf(std::uint64_t size) { return std::max(size, kMinCost); }

// An upper bound on the disk space that `size` bytes occupy.
std::uint64_t DiskBytesFor(std::uint64_t size) { return size + store::kPageBytes; }

std::string CommonDirectory(std::string_view one, std::string_view other) {
  const std::string_view common =
      one.substr(0, std::ranges::mismatch(one, other).in1 - one.begin());
  return std::string(common.substr(0, common.rfind('/') + 1));
}

}  // namespace

void DirectoryPrefetcher::NoteMiss(index::Inode inode, const origin::Object& file, bool requested) {
  if (!policy_.Covers(file.size)) return;
  const absl::Time now = Clock::Real().Now();
  const MutexLock lock(mutex_);
  if (now - std::exchange(last_miss_, now) > policy_.idle_timeout) {
    // A job that only paused is not put on trial again.
    const auto has_file = [&](const std::string& directory) {
      return file.key.starts_with(directory);
    };
    if (std::ranges::none_of(scope_, has_file))
      trial_ = {.listing_suffices = !use_.IsMostlyUnread()};
    misses_.clear();
    scope_.clear();
    credit_ = 0;
  }
  const bool prefetched = use_.NoteRead(inode, CostOf(file.size));
  if (requested && !prefetched) return;
  if (now < paused_until_ || std::ranges::count(misses_, file.key) > 0) return;
  Earn(policy_.files_per_miss, inode, file.size);
  last_missed_ = inode;
  if (misses_.size() == policy_.misses_to_detect_epoch) misses_.pop_front();
  misses_.push_back(file.key);
  if (misses_.size() < policy_.misses_to_detect_epoch) return;

  if (Scope scope = WidenedScope(); scope != scope_) {
    scope_ = std::move(scope);
    exhausted_ = false;
    trial_.ended = false;  // The next review decides for the new scope.
  }
  missed_.NotifyOne();
  if (!exhausted_ && !std::exchange(running_, true)) {
    threads_.Spawn(std::bind_front(&DirectoryPrefetcher::Run, this));
  }
}

DirectoryPrefetcher::Scope DirectoryPrefetcher::WidenedScope() const {
  std::vector<std::string_view> paths(misses_.begin(), misses_.end());
  std::ranges::sort(paths);
  std::string directory =
      CommonDirectory(paths[policy_.outliers], paths[paths.size() - 1 - policy_.outliers]);
  for (const std::string& earlier : scope_) directory = CommonDirectory(directory, earlier);
  if (scope_ == Scope{directory}) return scope_;

  paths.insert(paths.end(), scope_.begin(), scope_.end());
  std::set<std::string_view> subdirectories;
  std::size_t direct_children = 0;
  for (const std::string_view path : paths) {
    if (!path.starts_with(directory)) continue;
    const std::size_t slash = path.find('/', directory.size());
    if (slash == std::string_view::npos) {
      ++direct_children;
    } else {
      subdirectories.insert(path.substr(0, slash + 1));
    }
  }
  if (direct_children > policy_.outliers || subdirectories.size() > kMaxSubdirectories)
    return {directory};
  return {subdirectories.begin(), subdirectories.end()};
}

// Whether the latest misses are in order, and the files between them are mostly uncached and
// unread.
absl::StatusOr<bool> DirectoryPrefetcher::SkipsMostFiles() {
  std::vector<std::string> misses;
  {
    const MutexLock lock(mutex_);
    misses.assign(misses_.begin(), misses_.end());
  }
  if (misses.size() < 2 * kOrderSlack) return false;
  std::string_view passed;
  for (std::size_t i = kOrderSlack; i < misses.size(); ++i) {
    passed = std::max<std::string_view>(passed, misses[i - kOrderSlack]);
    if (misses[i] < passed) return false;
  }
  const auto [first, last] = std::ranges::minmax(misses);
  const std::size_t max_skipped = kMaxFilesSkippedPerMiss * misses.size();
  std::size_t inspected = 0;
  std::size_t skipped = 0;
  const absl::Status walk =
      index_.WalkBelow(CommonDirectory(first, last), first, [&](const index::File& file) {
        if (file.path == last || ++inspected > kMaxFilesInspected || skipped > max_skipped)
          return absl::CancelledError("that is enough to tell");
        if (policy_.Covers(file.node.size) && file.node.size > 0 &&
            !store_.Contains(SourceObjectOf(origin_, file).Key(0)))
          ++skipped;
        return absl::OkStatus();
      });
  if (!absl::IsCancelled(walk)) RETURN_IF_ERROR(walk);
  return skipped > max_skipped;
}

absl::Status DirectoryPrefetcher::Walk(
    const Scope& scope, const std::string& after,
    const std::function<absl::Status(const index::File&)>& visit) {
  for (const std::string& directory : scope) {
    if (after.starts_with(directory)) {
      RETURN_IF_ERROR(index_.WalkBelow(directory, after, visit));
    } else if (directory > after) {
      RETURN_IF_ERROR(index_.WalkBelow(directory, "", visit));
    }
  }
  return absl::OkStatus();
}

void DirectoryPrefetcher::NoteHit(index::Inode inode, std::uint64_t file_bytes) {
  if (!has_unread_.load(std::memory_order_relaxed) || !policy_.Covers(file_bytes)) return;
  const MutexLock lock(mutex_);
  const bool used = use_.NoteRead(inode, CostOf(file_bytes));
  has_unread_ = use_.HasUnread();
  if (!used || !running_) return;
  last_miss_ = Clock::Real().Now();
  Earn(1, inode, file_bytes);
  missed_.NotifyOne();
}

void DirectoryPrefetcher::NoteListed(index::Inode directory) {
  const MutexLock lock(mutex_);
  listed_.set(directory % listed_.size());
}

void DirectoryPrefetcher::Earn(std::uint64_t files, index::Inode read, std::uint64_t file_bytes) {
  credit_ = std::min(credit_ + files * CostOf(file_bytes), policy_.max_credit_bytes);
  if (!trial_.read.Insert(read)) return;
  ++trial_.files_read;
  trial_.credit += kTrialFilesPerRead * CostOf(file_bytes);
}

absl::Status DirectoryPrefetcher::ReviewTrial(const Scope& scope, ScopeSize& known) {
  std::uint64_t max_files = 0;  // A scope of this size has been read enough.
  index::Inode last_missed = 0;
  {
    const MutexLock lock(mutex_);
    max_files = kTrialScopeDivisor * trial_.files_read;
    if (trial_.ended || (known.scope == scope && known.files > max_files)) return absl::OkStatus();
    last_missed = last_missed_;
  }
  {
    ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
    ASSIGN_OR_RETURN(const std::optional<index::Node> file, tree.Get(last_missed));
    const MutexLock lock(mutex_);
    trial_.ended = file && trial_.listing_suffices && listed_[file->parent % listed_.size()];
    if (trial_.ended) return absl::OkStatus();
  }
  known = {scope};
  const absl::Status walk = Walk(scope, "", [&](const index::File& file) {
    if (policy_.Covers(file.node.size)) ++known.files;
    return known.files > 2 * max_files ? absl::CancelledError("enough for now") : absl::OkStatus();
  });
  if (!absl::IsCancelled(walk)) RETURN_IF_ERROR(walk);
  const MutexLock lock(mutex_);
  trial_.ended = known.files <= max_files;
  return absl::OkStatus();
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
    paused_until_ = Clock::Real().Now() + kPauseAfterFailure;
}

// Walks from the latest miss to the end of the scope, and then from the start of the scope.
absl::Status DirectoryPrefetcher::WalkScope(
    const std::function<absl::Status(const fetch::SourceObject&)>& fetch,
    const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const bool is_sample, SkipsMostFiles());
  if (is_sample) return absl::CancelledError("the job reads only a sample");
  const std::uint64_t allowance =
      std::min(store_.RoomOf(owner_).max_bytes / kAllowanceDivisor, kMaxAllowance);
  Scope scope_that_fits;
  ScopeSize scope_size;
  for (bool from_start = false;;) {
    Scope scope;
    std::string after;
    {
      const MutexLock lock(mutex_);
      if (scope_.empty()) return absl::CancelledError("the epoch is over");
      scope = scope_;
      if (!from_start) after = misses_.back();
    }
    ASSIGN_OR_RETURN(const index::State state, index_.GetState());
    Credit credit = Credit::kGranted;
    bool fits = true;
    const auto spend = [&](std::uint64_t cost, index::Inode prefetched = 0) {
      credit = Spend(cost, prefetched, scope, stop);
      return credit == Credit::kGranted ? absl::OkStatus() : absl::CancelledError("no credit");
    };
    const absl::Status walk = Walk(scope, after, [&](const index::File& file) {
      if (!policy_.Covers(file.node.size)) return spend(kLookupCost);
      const fetch::SourceObject source = SourceObjectOf(origin_, file);
      if (MissingIn(store_, source, source.AllBlocks()).empty())
        return spend(kLookupCost * source.AllBlocks().end);
      RETURN_IF_ERROR(ReviewTrial(scope, scope_size));
      RETURN_IF_ERROR(spend(CostOf(file.node.size), file.node.inode));
      const std::uint64_t disk_bytes = DiskBytesFor(file.node.size);
      if (allowance_used_bytes_ + disk_bytes <= allowance) {
        allowance_used_bytes_ += disk_bytes;
      } else if (scope_that_fits != scope) {
        ASSIGN_OR_RETURN(fits, Fits(scope, stop));
        if (!fits) return absl::CancelledError("the directory does not fit");
        scope_that_fits = scope;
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

absl::StatusOr<bool> DirectoryPrefetcher::Fits(const Scope& scope, const std::stop_token& stop) {
  std::uint64_t left = store_.RoomOf(owner_).left_bytes;
  bool fits = true;
  const absl::Status walk = Walk(scope, "", [&](const index::File& file) {
    if (stop.stop_requested()) return absl::CancelledError("stopped");
    const fetch::SourceObject source = SourceObjectOf(origin_, file);
    for (const fetch::BlockRange run : MissingIn(store_, source, source.AllBlocks())) {
      const std::uint64_t disk_bytes = DiskBytesFor(source.BytesIn(run));
      fits = disk_bytes <= left;
      if (!fits) return absl::CancelledError("the directory does not fit");
      left -= disk_bytes;
    }
    return absl::OkStatus();
  });
  if (fits) RETURN_IF_ERROR(walk);
  return fits;
}

DirectoryPrefetcher::Credit DirectoryPrefetcher::Spend(std::uint64_t cost, index::Inode prefetched,
                                                       const Scope& scope,
                                                       const std::stop_token& stop) {
  const MutexLock lock(mutex_);
  const auto affordable = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return cost <= credit_ && (prefetched == 0 || trial_.ended || cost <= trial_.credit);
  };
  while (!affordable() && scope_ == scope && !stop.stop_requested() &&
         missed_.WaitFor(mutex_, policy_.idle_timeout)) {
  }
  if (scope_ != scope) return Credit::kScopeChanged;
  if (!affordable() || stop.stop_requested()) return Credit::kEpochOver;
  credit_ -= cost;
  if (prefetched != 0) {
    trial_.credit -= std::min(trial_.credit, cost);
    use_.NotePrefetched(prefetched, cost);
    has_unread_ = true;
  }
  return Credit::kGranted;
}

}  // namespace warmset::volume
