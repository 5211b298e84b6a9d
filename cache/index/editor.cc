#include "cache/index/editor.h"

#include "cache/index/records.h"

namespace warmset::index {

absl::StatusOr<Node> Editor::AddFolder(Inode parent, std::string_view name) {
  Inode inode = HashFolder(parent, name);
  while (true) {
    ASSIGN_OR_RETURN(const std::optional<Node> other, Get(inode));
    if (!other || (other->parent == parent && other->name == name)) break;
    inode = HashFolder(inode, name);
  }
  RETURN_IF_ERROR(transaction_.Delete(kRetired, EncodeNumber(inode)));
  Node folder{.inode = inode,
              .parent = parent,
              .name = std::string(name),
              .serial = state_.next_serial++,
              .modified = now_};
  RETURN_IF_ERROR(Link(folder));
  return folder;
}

absl::Status Editor::AddFile(Node file) {
  file.serial = state_.next_serial++;
  file.inode = state_.generation << kSerialBits | file.serial;
  ++state_.files;
  state_.bytes += file.size;
  return Link(file);
}

absl::Status Editor::Retire(Node node) {
  if (!IsFolder(node.inode)) {
    --state_.files;
    state_.bytes -= node.size;
  }
  node.retired = true;
  RETURN_IF_ERROR(Save(node));
  RETURN_IF_ERROR(transaction_.Put(kRetired, EncodeNumber(node.inode), ""));
  RETURN_IF_ERROR(transaction_.Delete(kNames, NameKey(node.parent, node.name)));
  return NoteChange(node);
}

absl::Status Editor::Save(const Node& node) {
  return transaction_.Put(IsFolder(node.inode) ? kFolders : kFiles, EncodeNumber(node.inode),
                          EncodeNode(node));
}

absl::Status Editor::ClearStale(std::span<const StaleName> names) {
  for (const StaleName& stale : names) {
    const std::string key = NameKey(stale.folder, stale.name);
    ASSIGN_OR_RETURN(const auto revision, transaction_.Get(kStale, key));
    if (!revision) return database_.MarkDamaged("its stale names are out of order");
    if (DecodeNumber(*revision) == stale.revision) {
      RETURN_IF_ERROR(transaction_.Delete(kStale, key));
    }
  }
  return absl::OkStatus();
}

absl::Status Editor::Release(Inode file) {
  return transaction_.Put(kRetired, EncodeNumber(file), "released");
}

absl::Status Editor::PurgeRetired(std::size_t most) {
  // Files sort before folders, so no file is left without the folders of its path.
  std::vector<std::string> keys;
  RETURN_IF_ERROR(transaction_.Scan(kRetired, EncodeNumber(0), [&](Database::Row row) {
    keys.emplace_back(row.key);
    return keys.size() < most;
  }));
  for (const std::string& key : keys) {
    ASSIGN_OR_RETURN(const Node node, Follow(DecodeNumber(key)));
    if (!node.retired) return database_.MarkDamaged("a live file is listed as retired");
    RETURN_IF_ERROR(transaction_.Delete(IsFolder(node.inode) ? kFolders : kFiles, key));
    RETURN_IF_ERROR(transaction_.Delete(kRetired, key));
  }
  return absl::OkStatus();
}

absl::Status Editor::Commit() {
  ++state_.revision;
  RETURN_IF_ERROR(transaction_.Put(kState, "state", EncodeState(state_)));
  return transaction_.Commit();
}

absl::Status Editor::Link(const Node& node) {
  RETURN_IF_ERROR(Save(node));
  RETURN_IF_ERROR(
      transaction_.Put(kNames, NameKey(node.parent, node.name), EncodeNumber(node.inode)));
  return NoteChange(node);
}

absl::Status Editor::NoteChange(const Node& node) {
  if (node.parent != changed_folder_) {
    ASSIGN_OR_RETURN(Node folder, Follow(node.parent));
    changed_folder_ = folder.inode;
    changed_folder_seen_ = state_.listed || state_.rebuilt || folder.listed;
    folder.modified = now_;  // Python's importer, for one, relies on this to notice new files.
    RETURN_IF_ERROR(Save(folder));
  }
  if (!changed_folder_seen_) return absl::OkStatus();
  return transaction_.Put(kStale, NameKey(node.parent, node.name), EncodeNumber(state_.revision));
}

}  // namespace warmset::index
