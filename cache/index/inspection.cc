#include "cache/index/inspection.h"

#include <utility>

namespace warmset::index {
namespace {

absl::Time AsStored(absl::Time time) { return absl::FromUnixMicros(absl::ToUnixMicros(time)); }

bool IsSameObject(const Node& node, const origin::Entry& entry) {
  if (entry.object.key.ends_with('/')) return IsDirectory(node.inode);
  return node.link_target == entry.link_target && IsSameFile(node, entry);
}

}  // namespace

Node WithAttributesOf(Node node, const origin::Entry& entry) {
  if (entry.access) node.access = entry.access;
  const absl::Time changed = AsStored(entry.changed.value_or(entry.modified));
  const bool keeps_times =
      IsDirectory(node.inode) &&
      (changed == absl::UnixEpoch() || (node.changed && entry.changed && changed <= *node.changed));
  if (!keeps_times) node.modified = AsStored(entry.modified);
  node.changed = keeps_times ? node.changed.value_or(node.modified) : changed;
  return node;
}

bool MatchesInspection(const std::optional<Node>& node, const std::optional<origin::Entry>& entry) {
  if (!node || !entry) return !node && !entry;
  const Node inspected = WithAttributesOf(*node, *entry);
  return IsSameObject(*node, *entry) && inspected.access == node->access &&
         inspected.modified == node->modified && inspected.changed == node->changed;
}

absl::Status ApplyInspection(Editor& editor, Inode directory, const std::string& name,
                             const std::optional<origin::Entry>& entry) {
  ASSIGN_OR_RETURN(std::optional<Node> node, editor.Find(directory, name));
  if (node && !(entry && IsSameObject(*node, *entry))) {
    if (IsDirectory(node->inode)) return absl::OkStatus();
    RETURN_IF_ERROR(editor.Retire(*std::exchange(node, std::nullopt)));
  }
  if (!entry) return absl::OkStatus();
  if (!node) {
    RETURN_IF_ERROR(entry->object.key.ends_with('/')
                        ? editor.AddDirectory(directory, name).status()
                        : editor.PutFile(directory, name, *entry).status());
    ASSIGN_OR_RETURN(node, editor.Find(directory, name));
  }
  return editor.ChangeAttributes(*node, WithAttributesOf(*node, *entry));
}

}  // namespace warmset::index
