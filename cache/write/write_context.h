#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/backoff.h"
#include "cache/write/dependencies.h"
#include "cache/write/intents.h"
#include "cache/write/path_locks.h"
#include "cache/write/staged_file.h"

namespace warmset::writing {

using origin::Attempt;
using volume::Attributes;

struct Options {
  std::string staging_directory;
  std::uint64_t keep_free_bytes = 0;          // On the staging directory's disk.
  std::string store_path;                     // The cache store on the same disk, if any.
  absl::Duration timeout = absl::Minutes(5);  // How long to retry an unreachable origin.
  // A closed file stays staged for this long before it is cached. A rename often follows a close,
  // and would otherwise cause the file to be cached twice.
  absl::Duration linger = absl::Seconds(2);
  // Whether another volume of the node may be reading the same files.
  std::function<bool()> shares_files = [] { return false; };
};

// A name in the directory `inode`. If the name is empty, it refers to `inode` itself.
struct DirEntry {
  Inode inode = 0;
  std::string name;
};

// The version of a file that has not been uploaded yet.
inline constexpr std::string_view kLocalOnlyVersion = "-";

// The state that the parts of a Writer share. Safe to call from many threads.
//
// Every change locks its paths, then changes the origin, and then updates the index.
// Lock order: paths, the index's write lock, a staged file, the table of staged files.
class WriteContext {
 public:
  // The result of Lock. Destroying it releases the locks and the holds.
  struct LockedPaths {
    std::vector<std::string> paths;
    PathLocks::Guard guard;
    std::vector<index::PathHolds::Hold> holds;
  };

  // Locks the paths of a postponed intent, and finishes the intent if it is still queued. Returns
  // an error if a rename is postponed again.
  using Finisher = std::function<absl::Status(const IntentRecord&, const std::stop_token&)>;

  WriteContext(const Dependencies& dependencies, Options options, Finisher finish);

  // Locks the paths of `dir_entries`, after finishing any postponed rename that overlaps them. With
  // `hold`, listings do not change those paths in the index while they are locked.
  //   NotFound: the index has been lost.
  absl::StatusOr<LockedPaths> Lock(const std::vector<DirEntry>& dir_entries,
                                   const std::stop_token& stop, bool hold = true);

  absl::StatusOr<index::File> FileOf(Inode inode);
  absl::StatusOr<std::optional<index::Node>> Find(const DirEntry& dir_entry);

  // Like Index::Edit, but invalidates nothing in the kernel, which learns of the change from our
  // reply.
  absl::Status Edit(const std::function<absl::Status(index::Editor&)>& edit);

  // The file's attributes, including staged changes that the index does not have yet.
  absl::StatusOr<Attributes> Stat(Inode inode);

  // Fails with EROFS if the origin is no longer writable.
  absl::StatusOr<origin::Mutator*> Mutator();

  // Calls `call` with the mutator and an attempt. Retries transient errors until Options::timeout
  // has passed since the first failure.
  template <typename Call>
  std::invoke_result_t<Call, origin::Mutator&, const Attempt&> WithRetries(Attempt attempt,
                                                                           const Call& call);

  // Updates the entry in the index from the origin. Gives up after the revalidator's timeout.
  void Revalidate(const DirEntry& dir_entry, const std::stop_token& stop);

  // Returns null if the file is not staged.
  std::shared_ptr<StagedFile> FindStaged(Inode file) const;
  std::vector<std::shared_ptr<StagedFile>> StagedFiles() const;
  std::shared_ptr<StagedFile> AddStaged(const index::Node& file, StagedFileRecord record);
  void DropStaged(StagedFile& staged);

  // As in Dependencies.
  volume::Volume& volume;
  index::Index& index;
  index::Lister& lister;
  index::Revalidator& revalidator;
  origin::Origin& origin;
  const volume::Kernel& kernel;
  store::Store& store;
  Pool& buffers;
  const std::string owner;

  const Options options;
  const Staging staging;
  Intents intents;
  PathLocks locks;

 private:
  absl::StatusOr<std::vector<std::string>> PathsOf(const std::vector<DirEntry>& dir_entries);

  const Finisher finish_;
  mutable Mutex mutex_;
  std::map<Inode, std::shared_ptr<StagedFile>> staged_files_ ABSL_GUARDED_BY(mutex_);
};

template <typename Call>
std::invoke_result_t<Call, origin::Mutator&, const Attempt&> WriteContext::WithRetries(
    Attempt attempt, const Call& call) {
  ASSIGN_OR_RETURN(origin::Mutator* const mutator, Mutator());
  Clock& clock = Clock::Real();
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(10));
  for (absl::Time deadline = absl::InfiniteFuture();; attempt.repeated = true) {
    auto result = call(*mutator, attempt);
    absl::Status status;
    if constexpr (std::is_same_v<decltype(result), absl::Status>) {
      status = result;
    } else {
      status = result.status();
    }
    deadline = std::min(deadline, clock.Now() + options.timeout);
    if (!origin::IsTransient(status) || clock.Now() >= deadline ||
        !clock.SleepFor(backoff.Next(), attempt.stop)) {
      return result;
    }
  }
}

// Whether a change that failed with `status` can still be finished later.
inline bool IsUnfinished(const absl::Status& status) {
  return origin::IsTransient(status) || absl::IsCancelled(status);
}

}  // namespace warmset::writing
