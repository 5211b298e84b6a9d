#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "base/mutex.h"
#include "base/threads.h"
#include "cache/fetch/fetcher.h"
#include "cache/index/index.h"

namespace warmset::volume {

// Detects a training epoch over small files, and prefetches them. Safe to call from many threads.
//
// Many misses on small files are treated as an epoch over their common directory, the scope. The
// other small files in the scope are prefetched in name order, starting at the latest miss, which
// helps both sequential and shuffled readers. Each miss earns credit for a fixed number of files,
// so little is wasted if the job stops or reads only a sample.
//
// A dataset in use never evicts its own blocks, so a useless prefetch occupies its space
// permanently. Beyond a small allowance, prefetching therefore continues only if the whole
// directory fits. It also stops when the cache is full.
class DirectoryPrefetcher {
 public:
  static constexpr std::size_t kMissesToDetectEpoch = 32;
  static constexpr std::uint64_t kFilesPerMiss = 32;

  // `owner` is the volume's name in the store.
  DirectoryPrefetcher(index::Index& index, const origin::Origin& origin, store::Store& store,
                      fetch::Fetcher& fetcher, std::string owner)
      : index_(index),
        origin_(origin),
        store_(store),
        fetcher_(fetcher),
        owner_(std::move(owner)) {}

  // Records a miss on the file's first block. Does not block.
  void NoteMiss(const origin::Object& file);

 private:
  enum class Credit { kGranted, kScopeChanged, kEpochOver };

  void Run(const std::stop_token& stop);
  absl::Status WalkScope(const std::function<absl::Status(const fetch::SourceObject&)>& fetch,
                         const std::stop_token& stop);
  // Whether the volume has space for all the uncached data below `scope`.
  absl::StatusOr<bool> Fits(const std::string& scope, const std::stop_token& stop);
  // Waits until `cost` is available and deducts it. Gives up if the scope changes or the epoch
  // ends.
  Credit Spend(std::uint64_t cost, const std::string& scope, const std::stop_token& stop);

  index::Index& index_;
  const origin::Origin& origin_;
  store::Store& store_;
  fetch::Fetcher& fetcher_;
  const std::string owner_;
  std::uint64_t allowance_used_bytes_ = 0;  // Only the running thread uses it.

  Mutex mutex_;
  CondVar missed_;
  std::deque<std::string> misses_ ABSL_GUARDED_BY(mutex_);  // The latest paths, the oldest first.
  absl::Time last_miss_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  // The directory being prefetched, such as "train/". During an epoch it only widens.
  std::optional<std::string> scope_ ABSL_GUARDED_BY(mutex_);
  std::uint64_t credit_ ABSL_GUARDED_BY(mutex_) = 0;
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  bool exhausted_ ABSL_GUARDED_BY(mutex_) = false;  // The scope is done, or too large.
  absl::Time paused_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();

  ThreadGroup threads_;
};

}  // namespace warmset::volume
