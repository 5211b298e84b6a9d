#pragma once

#include <span>
#include <string_view>

#include "cache/index/tree.h"

namespace warmset::index {

// Whether the node stands for the entry's bytes, or its target. Owner and mode do not count.
bool IsSameFile(const Node& node, const origin::Entry& entry);

// Whether the entry has no news of the node's owner and mode.
inline bool IsSameAccess(const Node& node, const origin::Entry& entry) {
  return !entry.access || node.access == entry.access;
}

// One atomic change to the index, dropped unless it is committed.
//
// A change to a name that the kernel may have seen is recorded as stale in the same commit, so no
// crash can come between the change and the duty to tell the kernel.
class Editor : public Tree {
 public:
  Editor(Tree tree, State state, absl::Time now, bool additions_quiet = false)
      : Tree(std::move(tree)),
        state_(std::move(state)),
        now_(now),
        additions_quiet_(additions_quiet) {}

  // For changes that the kernel itself has asked for: while this is set, nothing becomes stale.
  void SetSkipInvalidation(bool quiet) { quiet_ = quiet; }

  State& state() { return state_; }

  // The name must be free. A directory that had it before lends its number, unless this one
  // `is_new`: the kernel lets nothing be made in a directory that it has removed.
  absl::StatusOr<Node> AddDirectory(Inode parent, std::string_view name, bool is_new = false);

  // Makes the name stand for `entry`. A file that is there keeps its number if IsSameFile holds.
  // False, with no change, if a directory has the name.
  absl::StatusOr<bool> PutFile(Inode parent, std::string_view name, const origin::Entry& entry);

  // With no `access`, it keeps the one that it has: a listing of a bucket does not tell.
  absl::Status SetAccess(Inode inode, const std::optional<origin::Access>& access);

  // Takes away the node's name. Its row stays, for those who have it open.
  absl::Status Retire(Node node);

  // For a writable volume, on which a number follows its file through writes and renames. If the
  // place is another, that must be free.
  absl::Status Change(const Node& before, const Node& after);

  // Saves a change to a node that keeps its name.
  absl::Status Save(const Node& node);

  // The kernel has dropped these names. Those that have changed again since stay stale.
  absl::Status ClearStale(std::span<const StaleName> names);

  // The retired file's cached data is no longer needed.
  absl::Status Release(Inode file);

  // Deletes up to `most` retired rows. Only for when nothing is mounted: a
  // reader's place in a directory is an inode number, which needs its row.
  absl::Status PurgeRetired(std::size_t most);

  absl::Status Commit();

 private:
  absl::Status AddFile(Node file);
  absl::Status Link(const Node& node);
  absl::Status NoteChange(const Node& node, bool added);

  State state_;
  absl::Time now_;
  bool additions_quiet_;
  bool quiet_ = false;

  // The last directory to change, and whether the kernel may have looked into it.
  Inode changed_directory_ = 0;
  Inode changed_directory_parent_ = 0;
  bool changed_directory_seen_ = false;
};

}  // namespace warmset::index
