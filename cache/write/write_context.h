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
  std::uint64_t keep_free_bytes = 0;  // On that directory's disk.
  std::string store_path;             // That of the cache on the same disk, if there is one.
  absl::Duration timeout = absl::Minutes(5);  // With an origin that is away.
  // A closed file stays staged for this long, since a rename would have it cached a second time.
  absl::Duration linger = absl::Seconds(2);
  // Whether another volume of the node may be reading the same files.
  std::function<bool()> overlaps = [] { return false; };
};

// A name in a directory. With no name, the file or directory itself.
struct DirEntry {
  Inode inode = 0;
  std::string name;
};

// The version of a file that only this node has.
inline constexpr std::string_view kUnborn = "-";

// What the parts of a Writer share. Safe to call from many threads.
//
// Every change goes the same way: its paths are locked, the origin is changed, and then the index.
// Lock order: paths, the index's writer, a draft, the table of drafts.
class WriteContext {
 public:
  // The paths of some spots, locked and held.
  struct Claim {
    std::vector<std::string> paths;
    PathLocks::Guard guard;
    std::vector<index::PathHolds::Hold> holds;
  };

  // Locks the paths of a postponed intent, and sees to it if it is still there. It fails if that is
  // postponed again.
  using Finisher = std::function<absl::Status(const IntentRecord&, const std::stop_token&)>;

  WriteContext(const Dependencies& dependencies, Options options, Finisher finish);

  // A postponed rename that touches them goes first. With `hold`, listings leave them alone.
  //   NotFound: the index has been lost.
  absl::StatusOr<Claim> Lock(const std::vector<DirEntry>& spots, const std::stop_token& stop,
                             bool hold = true);

  absl::StatusOr<index::File> FileOf(Inode inode);
  absl::StatusOr<std::optional<index::Node>> Find(const DirEntry& spot);

  // Like Index::Edit, for a change that the kernel is about to be told of in our answer.
  absl::Status Edit(const std::function<absl::Status(index::Editor&)>& edit);

  // With what has been written since the index last heard.
  absl::StatusOr<Attributes> Stat(Inode inode);

  // EROFS if the origin has ceased to be writable.
  absl::StatusOr<origin::Mutator*> Mutator();

  // Repeats `call`, which takes the mutator and an attempt, while the origin is away.
  template <typename Call>
  std::invoke_result_t<Call, origin::Mutator&, const Attempt&> Persist(Attempt attempt,
                                                                       const Call& call);

  // Returns once the index has what the origin says of the spot, or that has taken too long.
  void Check(const DirEntry& spot, const std::stop_token& stop);

  // Null if there is none.
  std::shared_ptr<StagedFile> DraftOf(Inode file) const;
  std::vector<std::shared_ptr<StagedFile>> Drafts() const;
  std::shared_ptr<StagedFile> AddDraft(const index::Node& file, StagedFileRecord record);
  void DropDraft(StagedFile& draft);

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
  absl::StatusOr<std::vector<std::string>> PathsOf(const std::vector<DirEntry>& spots);

  const Finisher finish_;
  mutable Mutex mutex_;
  std::map<Inode, std::shared_ptr<StagedFile>> drafts_ ABSL_GUARDED_BY(mutex_);
};

template <typename Call>
std::invoke_result_t<Call, origin::Mutator&, const Attempt&> WriteContext::Persist(
    Attempt attempt, const Call& call) {
  ASSIGN_OR_RETURN(origin::Mutator* const mutator, Mutator());
  Clock& clock = Clock::Real();
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(10));
  for (absl::Time deadline = absl::InfiniteFuture();; attempt.again = true) {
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

// Whether a change that failed so may yet be finished.
inline bool IsUnfinished(const absl::Status& status) {
  return origin::IsTransient(status) || absl::IsCancelled(status);
}

}  // namespace warmset::writing
