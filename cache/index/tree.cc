#include "cache/index/tree.h"

#include "cache/index/records.h"

namespace warmset::index {
namespace {

// The first key after `key`.
std::string After(std::string key) { return std::move(key += '\0'); }

}  // namespace

absl::StatusOr<State> Tree::GetState() const {
  ASSIGN_OR_RETURN(const auto row, transaction_.Get(kState, "state"));
  std::optional<State> state = DecodeState(row.value_or(""));
  if (!state) return database_.MarkDamaged("its state fails its checksum");
  return *std::move(state);
}

absl::StatusOr<std::optional<Node>> Tree::Get(Inode inode) const {
  ASSIGN_OR_RETURN(const auto row, transaction_.Get(IsDirectory(inode) ? kDirectories : kFiles,
                                                    EncodeNumber(inode)));
  if (!row) return std::nullopt;
  std::optional<Node> node = DecodeNode(inode, *row);
  if (!node) return database_.MarkDamaged(fmt::format("inode {} fails its checksum", inode));
  return node;
}

absl::StatusOr<Node> Tree::GetRequired(Inode inode) const {
  ASSIGN_OR_RETURN(std::optional<Node> node, Get(inode));
  if (!node) return database_.MarkDamaged(fmt::format("inode {} is missing", inode));
  return *std::move(node);
}

absl::StatusOr<Node> Tree::ResolveName(Database::Row row) const {
  ASSIGN_OR_RETURN(Node node, GetRequired(DecodeNumber(row.value)));
  if (node.retired || NameKey(node.parent, node.name) != row.key) {
    return database_.MarkDamaged(fmt::format("inode {} is under another name", node.inode));
  }
  return node;
}

absl::StatusOr<std::optional<Node>> Tree::Find(Inode directory, std::string_view name) const {
  const std::string key = NameKey(directory, name);
  ASSIGN_OR_RETURN(const auto value, transaction_.Get(kNames, key));
  if (!value) return std::nullopt;
  return ResolveName({key, *value});
}

absl::StatusOr<std::optional<Node>> Tree::FindVerified(Inode directory,
                                                       std::string_view name) const {
  ASSIGN_OR_RETURN(std::optional<Node> node, Find(directory, name));
  if (node) return node;

  // If a damaged key misdirected the search, the search ended next to that key, or between
  // neighbours that are out of order.
  const std::string key = NameKey(directory, name);
  ASSIGN_OR_RETURN(const auto before, transaction_.Before(kNames, key));
  ASSIGN_OR_RETURN(const auto after, transaction_.AtOrAfter(kNames, key));
  if (before) RETURN_IF_ERROR(ResolveName(*before).status());
  if (after) RETURN_IF_ERROR(ResolveName(*after).status());
  if ((before && before->key >= key) || (after && after->key <= key)) {
    return database_.MarkDamaged("its names are out of order");
  }
  return std::nullopt;
}

absl::StatusOr<std::string> Tree::PathOf(const Node& node) const {
  std::string path = node.name;
  for (Inode above = node.parent; above != kRoot;) {
    ASSIGN_OR_RETURN(const Node directory, GetRequired(above));
    path.insert(0, directory.name + '/');
    above = directory.parent;
  }
  return path;
}

absl::StatusOr<bool> Tree::IsListed(Inode directory) const {
  ASSIGN_OR_RETURN(const State state, GetState());
  if (state.listed) return true;
  ASSIGN_OR_RETURN(const std::optional<Node> node, Get(directory));
  return node && node->listed;
}

absl::Status Tree::VisitChildren(Inode directory, std::string_view after,
                                 const Visitor<Node>& visit) const {
  return VisitAll({.parent = directory, .name = std::string(after)},
                  [&](const Node& node) { return node.parent == directory && visit(node); });
}

absl::Status Tree::VisitAll(const Node& after, const Visitor<Node>& visit) const {
  return transaction_.Scan(kNames, After(NameKey(after.parent, after.name)),
                           [&](Database::Row row) -> absl::StatusOr<bool> {
                             ASSIGN_OR_RETURN(const Node node, ResolveName(row));
                             return visit(node);
                           });
}

absl::Status Tree::VisitFiles(Inode after, const Visitor<File>& visit) const {
  Inode directory = kRoot;  // Files are grouped by directory, so cache the last path.
  std::string prefix;
  return transaction_.Scan(
      kFiles, EncodeNumber(after + 1), [&](Database::Row row) -> absl::StatusOr<bool> {
        std::optional<Node> node = DecodeNode(DecodeNumber(row.key), row.value);
        if (!node) return database_.MarkDamaged("a file fails its checksum");
        if (node->retired || !node->link_target.empty()) return true;
        if (node->parent != directory) {
          directory = node->parent;
          ASSIGN_OR_RETURN(prefix, PathOf({.parent = directory}));
        }
        std::string path = prefix + node->name;
        return visit({*std::move(node), std::move(path)});
      });
}

absl::Status Tree::VisitRetired(Inode after, const Visitor<File>& visit) const {
  return transaction_.Scan(kRetired, EncodeNumber(after + 1),
                           [&](Database::Row row) -> absl::StatusOr<bool> {
                             const Inode inode = DecodeNumber(row.key);
                             if (IsDirectory(inode) || !row.value.empty()) return true;
                             File file;
                             ASSIGN_OR_RETURN(file.node, GetRequired(inode));
                             ASSIGN_OR_RETURN(file.path, PathOf(file.node));
                             return visit(file);
                           });
}

absl::StatusOr<std::vector<StaleName>> Tree::StaleNames(std::size_t max_names) const {
  std::vector<StaleName> names;
  RETURN_IF_ERROR(
      transaction_.Scan(kStale, EncodeNumber(0), [&](Database::Row row) -> absl::StatusOr<bool> {
        std::optional<StaleName> stale = DecodeStale(row.key, row.value);
        if (!stale) return database_.MarkDamaged("a stale name is empty");
        names.push_back(*std::move(stale));
        return names.size() < max_names;
      }));
  return names;
}

absl::StatusOr<bool> Tree::IsStale(Inode directory, const std::string& name) const {
  ASSIGN_OR_RETURN(const auto row, transaction_.Get(kStale, StaleKey({directory, name})));
  return row.has_value();
}

}  // namespace warmset::index
