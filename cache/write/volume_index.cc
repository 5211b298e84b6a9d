#include "cache/write/volume_index.h"

#include <vector>

#include "base/text.h"
#include "cache/origin/mutator.h"
#include "cache/write/await.h"

namespace warmset::writing {

absl::StatusOr<index::File> VolumeIndex::FileOf(Inode inode) const {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
  ASSIGN_OR_RETURN(std::optional<index::Node> node, tree.Get(inode));
  if (!node) return Error(Code::kNotFound, "inode {} is not in the index", inode);
  ASSIGN_OR_RETURN(std::string path, tree.PathOf(*node));
  return index::File{*std::move(node), std::move(path)};
}

absl::StatusOr<std::optional<index::Node>> VolumeIndex::Find(const DirEntry& dir_entry) const {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
  return tree.FindVerified(dir_entry.inode, dir_entry.name);
}

absl::StatusOr<std::string> VolumeIndex::PathOf(const DirEntry& dir_entry) const {
  ASSIGN_OR_RETURN(const index::File file, FileOf(dir_entry.inode));
  if (dir_entry.name.empty()) return file.path;
  if (file.node.retired) return origin::FileError(ESTALE, "the parent directory has been removed");
  return file.path + (file.path.empty() ? "" : "/") + dir_entry.name;
}

absl::StatusOr<std::optional<DirEntry>> VolumeIndex::Resolve(const std::string& path) const {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
  std::vector<std::string_view> names = Split(path, "/");
  DirEntry dir_entry{index::kRoot, std::string(names.back())};
  names.pop_back();
  for (const std::string_view name : names) {
    ASSIGN_OR_RETURN(const std::optional<index::Node> node, tree.Find(dir_entry.inode, name));
    if (!node || !index::IsDirectory(node->inode)) return std::nullopt;
    dir_entry.inode = node->inode;
  }
  return dir_entry;
}

absl::Status VolumeIndex::EditForKernel(const Edit& edit) const {
  return EditAndInvalidate([&](index::Editor& editor) {
    editor.SetSkipInvalidation(true);
    editor.SetOwnChange(true);
    return edit(editor);
  });
}

absl::Status VolumeIndex::EditAndInvalidate(const Edit& edit) const {
  bool invalidates = false;
  const absl::Status status = index_.Edit([&](index::Editor& editor) -> absl::Status {
    RETURN_IF_ERROR(edit(editor));
    ASSIGN_OR_RETURN(const auto stale, editor.StaleNames(1));
    invalidates = !stale.empty();
    return absl::OkStatus();
  });
  if (invalidates) lister_.ScheduleInvalidation();
  return IsOutOfSpace(status) ? origin::MakeFileError(ENOSPC, Message(status)) : status;
}

void VolumeIndex::TryRevalidate(const DirEntry& dir_entry, const std::stop_token& stop) const {
  Await<bool>(stop, [&](const auto& deliver) {
    revalidator_.Check(dir_entry.inode, dir_entry.name, [deliver] { deliver(true); });
  }).IgnoreError();
}

}  // namespace warmset::writing
