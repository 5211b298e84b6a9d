#pragma once

#include <atomic>
#include <bitset>
#include <cstdint>
#include <deque>
#include <functional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "base/threads.h"
#include "cache/fetch/fetcher.h"
#include "cache/index/index.h"
#include "cache/volume/file_bitmap.h"
#include "cache/volume/prefetch_use.h"

namespace warmset::volume {

// Detects a training epoch over the files of one range of sizes, and prefetches them. Safe to call
// from many threads.
//
// Misses on several such files are treated as an epoch over their common directory, or over
// those of its subdirectories that they are in, if these are few. That is the scope. The others in
// it are prefetched in name order, starting at the latest miss, which helps both sequential and
// shuffled readers. Each miss earns credit for a fixed number of files, so little is wasted if the
// job stops. Nothing is prefetched for a job that goes in order and skips most files.
//
// The reads of a random sample are just those of the start of a shuffled epoch. So an epoch begins
// on trial, and prefetches only twice what has been read. The trial ends once an eighth of the
// scope has been read. It is skipped if the job has listed the directory, as one does to read all
// of it, unless most of what earlier epochs prefetched is still unread.
//
// A useless prefetch occupies space for a long time. Beyond a small allowance, prefetching
// therefore continues only if the whole directory fits. It also stops when the cache is full.
class DirectoryPrefetcher {
 public:
  struct Policy {
    bool Covers(std::uint64_t size) const {
      return size >= min_file_bytes && size <= max_file_bytes;
    }

    std::uint64_t min_file_bytes;
    std::uint64_t max_file_bytes;
    std::size_t misses_to_detect_epoch;
    // This many missed paths at each end of the sorted list are ignored when choosing the scope.
    // They may be unrelated, such as a file of labels.
    std::size_t outliers;
    std::uint64_t files_per_miss;
    std::uint64_t max_credit_bytes;
    absl::Duration idle_timeout;  // An epoch ends after this long without a miss.
  };

  static constexpr Policy kSmallFiles{.min_file_bytes = 0,
                                      .max_file_bytes = fetch::kStripeBlocks * store::kBlockBytes,
                                      .misses_to_detect_epoch = 32,
                                      .outliers = 2,
                                      .files_per_miss = 32,
                                      .max_credit_bytes = 256 << 20,
                                      .idle_timeout = absl::Seconds(10)};
  // For these, a miss is a file that was not cached and has been read to its end.
  static constexpr Policy kLargeFiles{.min_file_bytes = kSmallFiles.max_file_bytes + 1,
                                      .max_file_bytes = UINT64_MAX,
                                      .misses_to_detect_epoch = 2,
                                      .outliers = 0,
                                      .files_per_miss = 8,
                                      .max_credit_bytes = std::uint64_t{64} << 30,
                                      .idle_timeout = absl::Minutes(10)};

  // `owner` is the volume's name in the store.
  DirectoryPrefetcher(const Policy& policy, index::Index& index, const origin::Origin& origin,
                      store::Store& store, fetch::Fetcher& fetcher, std::string owner)
      : policy_(policy),
        index_(index),
        origin_(origin),
        store_(store),
        fetcher_(fetcher),
        owner_(std::move(owner)) {}

  // None of these blocks. A hit starts no epoch, but one on a prefetched file keeps it going at the
  // reader's pace. `requested` means that the file was already on its way to the store. Such a miss
  // counts only if it was prefetched, since otherwise it repeats an earlier one.
  void NoteMiss(index::Inode inode, const origin::Object& file, bool requested = false);
  void NoteHit(index::Inode inode, std::uint64_t file_bytes);
  void NoteListed(index::Inode directory);

 private:
  using Scope = std::vector<std::string>;  // Directories such as "train/", in order.
  enum class Credit { kGranted, kScopeChanged, kEpochOver };

  struct Trial {
    bool ended = false;
    bool listing_suffices = true;
    // A file counts once, though it may miss again or be prefetched as it is read.
    FileBitmap read;
    std::uint64_t files_read = 0;
    std::uint64_t credit = 0;
  };

  // A lower bound on the number of files in a scope.
  struct ScopeSize {
    Scope scope;
    std::uint64_t files = 0;
  };

  void Earn(std::uint64_t files, index::Inode read, std::uint64_t file_bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ReviewTrial(const Scope& scope, ScopeSize& known);
  Scope WidenedScope() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<bool> SkipsMostFiles();
  absl::Status Walk(const Scope& scope, const std::string& after,
                    const std::function<absl::Status(const index::File&)>& visit);
  void Run(const std::stop_token& stop);
  absl::Status WalkScope(const std::function<absl::Status(const fetch::SourceObject&)>& fetch,
                         const std::stop_token& stop);
  // Whether the volume has space for all the uncached data below `scope`.
  absl::StatusOr<bool> Fits(const Scope& scope, const std::stop_token& stop);
  // Waits until `cost` is available and deducts it. Gives up if the scope changes or the epoch
  // ends. `prefetched` is the file that it pays for, or 0 for a lookup.
  Credit Spend(std::uint64_t cost, index::Inode prefetched, const Scope& scope,
               const std::stop_token& stop);

  const Policy policy_;
  index::Index& index_;
  const origin::Origin& origin_;
  store::Store& store_;
  fetch::Fetcher& fetcher_;
  const std::string owner_;
  std::uint64_t allowance_used_bytes_ = 0;  // Only the running thread uses it.

  Mutex mutex_;
  CondVar missed_;
  std::deque<std::string> misses_ ABSL_GUARDED_BY(mutex_);  // The latest paths, the oldest first.
  index::Inode last_missed_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time last_miss_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  Scope scope_ ABSL_GUARDED_BY(mutex_);  // During an epoch it only widens.
  std::uint64_t credit_ ABSL_GUARDED_BY(mutex_) = 0;
  Trial trial_ ABSL_GUARDED_BY(mutex_);
  PrefetchUse use_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> has_unread_ = false;  // That of `use_`, so that most hits need no lock.
  // By a hash of the directory. A collision only skips a trial.
  std::bitset<1 << 18> listed_ ABSL_GUARDED_BY(mutex_);
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  bool exhausted_ ABSL_GUARDED_BY(mutex_) = false;  // The scope is done, or too large.
  absl::Time paused_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();

  ThreadGroup threads_;
};

}  // namespace warmset::volume
