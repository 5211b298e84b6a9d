#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cache/write/intents.h"
#include "cache/write/path_locks.h"
#include "cache/write/staged_file.h"
#include "cache/write/volume_index.h"

namespace warmset::writing {

// Orders this node's changes to a volume. Every change locks its paths, then changes the origin,
// and then updates the index. Safe to call from many threads.
//
// Lock order: paths, the index's write lock, the table of staged files, a staged file.
class ChangeLocks {
 public:
  // Destroying it releases the locks and the holds.
  struct Locked {
    std::vector<std::string> paths;
    PathLocks::Guard guard;
    std::vector<index::PathHolds::Hold> holds;
  };

  // Finishes a postponed intent, whose paths are locked. Returns an error if a rename is postponed
  // again.
  using Finisher = std::function<absl::Status(Intent, const std::stop_token&)>;

  ChangeLocks(const VolumeIndex& index, Intents& intents, Finisher finish)
      : index_(index), intents_(intents), finish_(std::move(finish)) {}

  // Both first finish any postponed rename that overlaps the paths. With `hold`, listings do not
  // change those paths in the index while they are locked.
  //   NotFound: the index has been lost. A staged file can still be locked.
  absl::StatusOr<Locked> Lock(const std::vector<DirEntry>& dir_entries, const std::stop_token& stop,
                              bool hold = true);
  absl::StatusOr<Locked> Lock(const StagedFile& staged, const std::stop_token& stop,
                              bool hold = true);

  // Locks the intent's paths, and finishes it if it is still postponed.
  absl::Status Finish(const IntentRecord& record, const std::stop_token& stop);

 private:
  using Paths = std::function<absl::StatusOr<std::vector<std::string>>()>;

  absl::StatusOr<Locked> LockCurrent(const Paths& current_paths, const std::stop_token& stop);

  const VolumeIndex& index_;
  Intents& intents_;
  const Finisher finish_;
  PathLocks locks_;
};

}  // namespace warmset::writing
