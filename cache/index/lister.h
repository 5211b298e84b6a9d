#pragma once

#include <deque>
#include <functional>
#include <map>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/threads.h"
#include "cache/index/listing_loader.h"
#include "cache/origin/origin.h"

namespace warmset::index {

// Decides when an origin is listed into its index, and does it. Safe to call from many threads.
//
// An index that has no whole listing, or half of a newer one, gets one unasked. A listing that
// fails is tried again, with backoff, until one succeeds. Callers who ask while one is under way
// share the next. Other nodes are asked before the origin.
class Lister {
 public:
  struct Options {
    std::string file_name;  // See Merge::Begin.
    // Returns once no kernel has these names cached.
    std::function<absl::Status(std::span<const StaleName>)> invalidate;
    // Until the first listing is this far along, readers wait for it. After that, a directory that
    // a reader wants is listed by itself, which would cost a small source more than it saves.
    std::uint64_t long_listing_entries = 32'000;
    absl::Duration long_listing_time = absl::Seconds(10);
    Pool* memory = nullptr;            // See Intake.
    ListingSource* lenders = nullptr;  // Null outside a cluster.
    // For the first listing. Otherwise a saved one is taken only if the origin is away.
    bool accept_saved_listing = false;
  };

  struct Health {
    bool listing = false;
    absl::Status error;  // Of the last attempt.
    bool borrowing = false;
    std::uint64_t pages = 0;  // That have arrived, of all whole listings.
  };

  Lister(Index& index, origin::Origin& origin, Clock& clock, Options options);
  ~Lister();

  // These wait, and fail with the origin's error as soon as an attempt does, unless the origin only
  // asked us to slow down. They give DeadlineExceeded after `limit`, and the work goes on.

  // Until the index has a whole listing, of any age.
  absl::Status AwaitListing(absl::Duration limit, const std::stop_token& stop);
  // Until readers see every change that was made before the call.
  absl::Status Refresh(absl::Duration limit, const std::stop_token& stop);

  // Calls `done`, on another thread, once Tree::IsListed holds for the directory or cannot be made
  // to.
  void WhenListed(Inode directory, std::function<void(absl::Status)> done);

  // Has the kernel told, soon and on another thread, of edits that others made to the index.
  void ScheduleInvalidation();

  // Makes one attempt, soon and on another thread, to take the listing that is kNewest.
  void SyncToNewest() { Set(&Lister::following_); }

  Health health() const;

 private:
  enum class Goal { kListing, kFreshness };

  absl::Status Await(Goal goal, absl::Duration limit, const std::stop_token& stop);
  void Run(const std::stop_token& stop);
  absl::Status ListAll(bool fresh, absl::Duration timeout, const std::stop_token& stop);
  bool Borrow(ListingSource::Which which, const std::stop_token& stop);
  void SetBorrowing(bool borrowing);
  absl::Status Settle();
  absl::Status FlushStale();
  absl::Status FlushStaleLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(flush_mutex_);
  void ServeDirectories();
  absl::Status ListDirectory(Inode directory, const std::stop_token& stop);
  Intake IntakeWith(std::function<void(std::uint64_t)> on_progress) const;
  Intake WholeIntake();
  void Set(bool Lister::* flag);
  void Wake();

  Index& index_;
  origin::Origin& origin_;
  Clock& clock_;
  const Options options_;
  const absl::Time started_ = Clock::Real().Now();
  std::stop_source listed_or_closing_;  // Ends the listings of single directories.

  Mutex flush_mutex_;  // Taken before the other.
  mutable Mutex mutex_;
  CondVar changed_;
  bool listed_ ABSL_GUARDED_BY(mutex_) = false;
  bool long_listing_ ABSL_GUARDED_BY(mutex_) = false;
  bool following_ ABSL_GUARDED_BY(mutex_) = false;
  bool fresh_wanted_ ABSL_GUARDED_BY(mutex_) = false;  // Somebody has called Refresh.
  bool announcing_ ABSL_GUARDED_BY(mutex_) = false;    // A thread is about to.
  Health health_ ABSL_GUARDED_BY(mutex_);
  // Requests are numbered. An attempt speaks for those that were made before it began.
  std::uint64_t requested_ ABSL_GUARDED_BY(mutex_) = 0;
  std::uint64_t attempted_ ABSL_GUARDED_BY(mutex_) = 0;
  std::uint64_t satisfied_ ABSL_GUARDED_BY(mutex_) = 0;

  std::map<Inode, std::vector<std::function<void(absl::Status)>>> waiting_ ABSL_GUARDED_BY(mutex_);
  std::deque<Inode> wanted_ ABSL_GUARDED_BY(mutex_);  // Those of them that no thread has taken.
  int directory_threads_ ABSL_GUARDED_BY(mutex_) = 0;

  ThreadGroup threads_;
};

}  // namespace warmset::index
