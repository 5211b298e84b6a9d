#include "cache/write/change_locks.h"

namespace warmset::writing {

absl::StatusOr<ChangeLocks::Locked> ChangeLocks::LockCurrent(const Paths& current_paths,
                                                             const std::stop_token& stop) {
  while (true) {
    Locked locked;
    ASSIGN_OR_RETURN(locked.paths, current_paths());
    locked.guard = locks_.Lock(locked.paths, stop);
    if (!locked.guard) return absl::CancelledError("stopped");
    if (const std::optional<IntentRecord> earlier = intents_.FindOverlappingRename(locked.paths)) {
      locked.guard.reset();
      RETURN_IF_ERROR(Finish(*earlier, stop));
      continue;
    }
    // A rename may have changed the paths while we waited for the lock.
    ASSIGN_OR_RETURN(const std::vector<std::string> now, current_paths());
    if (now == locked.paths) return locked;
  }
}

absl::StatusOr<ChangeLocks::Locked> ChangeLocks::Lock(const std::vector<DirEntry>& dir_entries,
                                                      const std::stop_token& stop, bool hold) {
  const auto current_paths = [&]() -> absl::StatusOr<std::vector<std::string>> {
    std::vector<std::string> paths;
    for (const DirEntry& dir_entry : dir_entries) {
      ASSIGN_OR_RETURN(paths.emplace_back(), index_.PathOf(dir_entry));
    }
    return paths;
  };
  ASSIGN_OR_RETURN(Locked locked, LockCurrent(current_paths, stop));
  for (std::size_t i = 0; hold && i < dir_entries.size(); ++i) {
    const bool below = !dir_entries[i].name.empty() || !index::IsDirectory(dir_entries[i].inode);
    locked.holds.push_back(index_.holds().Take(locked.paths[i], below));
  }
  // A listing may have removed a parent directory just before the holds were taken.
  if (hold) RETURN_IF_ERROR(current_paths().status());
  return locked;
}

absl::StatusOr<ChangeLocks::Locked> ChangeLocks::Lock(const StagedFile& staged,
                                                      const std::stop_token& stop, bool hold) {
  const auto current_paths = [&] { return std::vector{staged.GetState().base.key}; };
  ASSIGN_OR_RETURN(Locked locked, LockCurrent(current_paths, stop));
  if (hold) locked.holds.push_back(index_.holds().Take(locked.paths[0]));
  return locked;
}

absl::Status ChangeLocks::Finish(const IntentRecord& record, const std::stop_token& stop) {
  const PathLocks::Guard guard = locks_.Lock(PathsOf(record), stop);
  if (!guard) return absl::CancelledError("stopped");
  std::optional<Intent> intent = intents_.Take(record.key, record.to);
  return intent ? finish_(*std::move(intent), stop) : absl::OkStatus();
}

}  // namespace warmset::writing
