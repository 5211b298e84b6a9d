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

// Notices an epoch, and fetches its files ahead of the readers. Safe to call from many threads.
//
// Many misses on small files are taken for an epoch over the directory that holds them. Its other
// small files are fetched in order from the latest miss on, which serves a reader in that order and
// a shuffled one alike. Each miss pays for a fixed number of them, so a job that stops, or only
// glanced, leaves little fetched in vain.
//
// A dataset in use never evicts itself, so a wrong guess keeps its room for good. Past a small
// allowance, it therefore goes on only if the whole directory fits. A full cache ends it too.
class DirectoryPrefetcher {
 public:
  static constexpr std::size_t kMissesOfAnEpoch = 32;
  static constexpr std::uint64_t kFilesPerMiss = 32;

  // `owner` is the volume's name in the store.
  DirectoryPrefetcher(index::Index& index, const origin::Origin& origin, store::Store& store,
                      fetch::Fetcher& fetcher, std::string owner)
      : index_(index),
        origin_(origin),
        store_(store),
        fetcher_(fetcher),
        owner_(std::move(owner)) {}

  // Of the file's first block. It does not wait.
  void NoteMiss(const origin::Object& file);

 private:
  enum class Credit { kGranted, kScopeChanged, kEpochOver };

  void Run(const std::stop_token& stop);
  absl::Status WalkScope(const std::function<absl::Status(const fetch::Source&)>& fetch,
                         const std::stop_token& stop);
  // Whether the volume has room for all that is missing below `scope`.
  absl::StatusOr<bool> Fits(const std::string& scope, const std::stop_token& stop);
  // Waits for the credit, while the scope is still `scope`.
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
  std::optional<std::string> scope_
      ABSL_GUARDED_BY(mutex_);  // "train/". In an epoch it only widens.
  std::uint64_t credit_ ABSL_GUARDED_BY(mutex_) = 0;
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  bool exhausted_ ABSL_GUARDED_BY(mutex_) = false;  // The scope is done, or too large.
  absl::Time rest_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();

  ThreadGroup threads_;
};

}  // namespace warmset::volume
