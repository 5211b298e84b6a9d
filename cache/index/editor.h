#pragma once

#include <span>
#include <string_view>

#include "cache/index/tree.h"

namespace warmset::index {

// Whether the node stands for the entry's bytes, or its target. Owner and mode do not count.
bool IsSameFile(const Node& node, const origin::Entry& entry);

// One atomic change to the index, dropped unless it is committed.
//
// A change to a name that the kernel may have seen is recorded as stale in the same commit, so no
// crash can come between the change and the duty to tell the kernel.
class Editor : public Tree {
 public:
  Editor(Tree tree, State state, absl::Time now)
      : Tree(std::move(tree)), state_(std::move(state)), now_(now) {}

  State& state() { return state_; }

  // The name must be free.
  absl::StatusOr<Node> AddFolder(Inode parent, std::string_view name);

  // Makes the name stand for `entry`. A file that is there keeps its number if IsSameFile holds.
  // False, with no change, if a folder has the name.
  absl::StatusOr<bool> PutFile(Inode parent, std::string_view name, const origin::Entry& entry);

  absl::Status SetAccess(Inode inode, const std::optional<origin::Access>& access);

  // Takes away the node's name. Its row stays, for those who have it open.
  absl::Status Retire(Node node);

  // Saves a change to a node that keeps its name.
  absl::Status Save(const Node& node);

  // The kernel has dropped these names. Those that have changed again since stay stale.
  absl::Status ClearStale(std::span<const StaleName> names);

  // The retired file's cached data is no longer needed.
  absl::Status Release(Inode file);

  // Deletes up to `most` retired rows. Only for when nothing is mounted: a
  // reader's place in a folder is an inode number, which needs its row.
  absl::Status PurgeRetired(std::size_t most);

  absl::Status Commit();

 private:
  absl::Status AddFile(Node file);
  absl::Status Link(const Node& node);
  absl::Status NoteChange(const Node& node);

  State state_;
  absl::Time now_;

  // The last folder to change, and whether the kernel may have looked into it.
  Inode changed_folder_ = 0;
  bool changed_folder_seen_ = false;
};

}  // namespace warmset::index
