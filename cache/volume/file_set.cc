#include "cache/volume/file_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <ranges>

#include "base/config/source.h"
#include "base/text.h"
#include "cache/index/listing_loader.h"
#include "cache/volume/source.h"

namespace warmset::volume {
namespace {

constexpr std::size_t kMaxUnmatchedExamples = 10;
constexpr int kMaxLinksFollowed = 40;  // As in Linux.

template <typename T>
T TakeLast(std::vector<T>& items) {
  T last = std::move(items.back());
  items.pop_back();
  return last;
}

bool IsUnreadable(const index::Node& node) {
  return node.access && node.access->mode == origin::Access::kUnreadable;
}

// Follows symbolic links. Returns nullopt for a path that is missing or leaves the volume.
absl::StatusOr<std::optional<index::Node>> FindPath(const index::Tree& tree,
                                                    std::string_view path) {
  std::vector<std::string> names;  // Those still to look up, the next one last.
  const auto push = [&](std::string_view more) {
    const std::vector<std::string_view> pieces = Split(more, "/");
    for (const std::string_view name : std::views::reverse(pieces)) {
      if (!name.empty() && name != ".") names.emplace_back(name);
    }
  };
  push(path);
  std::optional<index::Node> node = index::Node{.inode = index::kRoot};
  for (int links = 0; node && !names.empty();) {
    const std::string name = TakeLast(names);
    const index::Node directory = *std::move(node);
    if (!index::IsDirectory(directory.inode) || name.size() > NAME_MAX ||
        (name == ".." && directory.inode == index::kRoot))
      return std::nullopt;
    ASSIGN_OR_RETURN(node,
                     name == ".." ? tree.Get(directory.parent) : tree.Find(directory.inode, name));
    if (!node || node->link_target.empty()) continue;
    if (node->link_target.starts_with('/') || ++links > kMaxLinksFollowed) return std::nullopt;
    push(node->link_target);
    node = directory;
  }
  return node;
}

}  // namespace

absl::Status FileSet::AddGlobs(const Globs& globs) {
  globs_ = globs;
  if (globs.empty() || globs.Texts() == Globs::All().Texts()) return absl::OkStatus();
  Globs unmatched = globs;
  RETURN_IF_ERROR(AddLinks(unmatched));
  const absl::Status walk = index_.WalkFiles([&](const index::File& file) {
    unmatched.DropMatching(file.path);
    const bool done = unmatched.empty() || stop_.stop_requested();
    return done ? absl::CancelledError("stopped") : absl::OkStatus();
  });
  if (!unmatched.empty()) RETURN_IF_ERROR(walk);
  for (const std::string& text : unmatched.Texts()) {
    if (!text.starts_with('!')) NoteUnmatched(text);
  }
  return absl::OkStatus();
}

absl::Status FileSet::AddLinks(Globs& unmatched) {
  Followed followed;
  return index::ReadAsListing(index_, std::nullopt, [&](const std::vector<origin::Entry>& page) {
    for (const origin::Entry& entry : page) {
      if (!entry.link_target.empty())
        RETURN_IF_ERROR(AddThroughLink(entry.object.key, followed, unmatched));
    }
    return stop_.stop_requested() ? absl::CancelledError("stopped") : absl::OkStatus();
  });
}

// Matches the globs against the paths that a reader would use, which start with the link's.
absl::Status FileSet::AddThroughLink(const std::string& link, Followed& followed,
                                     Globs& unmatched) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
  std::vector<std::string> links = {link};
  std::vector<std::pair<index::Inode, std::string>> directories;
  const auto add = [&](const index::Node& node, std::string path) {
    if (!node.link_target.empty()) {
      links.push_back(std::move(path));
    } else if (index::IsDirectory(node.inode)) {
      directories.emplace_back(node.inode, std::move(path));
    } else if (!IsUnreadable(node)) {
      unmatched.DropMatching(path);
      if (globs_.Match(path)) Mark(node);
    }
    return true;
  };
  while (!links.empty() || !directories.empty()) {
    if (stop_.stop_requested()) return absl::CancelledError("stopped");
    if (!directories.empty()) {
      const auto [directory, path] = TakeLast(directories);
      RETURN_IF_ERROR(tree.VisitChildren(directory, "", [&](const index::Node& child) {
        return add(child, path + '/' + child.name);
      }));
      continue;
    }
    const std::string path = TakeLast(links);
    ASSIGN_OR_RETURN(const std::optional<index::Node> target, FindPath(tree, path));
    if (!target) continue;
    if (index::IsDirectory(target->inode)) {
      std::vector<bool> state = globs_.StateAt(path);
      if (std::ranges::count(state, true) == 0) continue;
      if (!followed.emplace(target->inode, std::move(state)).second) continue;
    }
    add(*target, path);
  }
  return absl::OkStatus();
}

absl::Status FileSet::AddList(const PathList& list, bool may_be_missing) {
  return list.VisitLines([&](std::string_view line) -> absl::Status {
    if (stop_.stop_requested()) return absl::CancelledError("stopped");
    ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
    for (const std::string_view path : list.PathsMeantBy(line)) {
      ASSIGN_OR_RETURN(const bool found, AddPath(tree, path));
      if (found) return absl::OkStatus();
    }
    line = Trim(line);
    if (!may_be_missing && !line.empty() && !line.starts_with('#')) NoteUnmatched(line);
    return absl::OkStatus();
  });
}

absl::StatusOr<std::optional<fetch::SourceObject>> FileSet::AddFile(const std::string& path) {
  ASSIGN_OR_RETURN(const index::Tree tree, index_.Read());
  ASSIGN_OR_RETURN(const std::optional<index::Node> node, FindPath(tree, path));
  if (!node || index::IsDirectory(node->inode)) {
    NoteUnmatched(path);
    return std::nullopt;
  }
  Mark(*node);
  ASSIGN_OR_RETURN(std::string real_path, tree.PathOf(*node));
  return SourceObjectOf(origin_, {*node, std::move(real_path)});
}

absl::StatusOr<bool> FileSet::AddPath(const index::Tree& tree, std::string_view path) {
  ASSIGN_OR_RETURN(const std::optional<index::Node> node, FindPath(tree, path));
  if (!node || IsUnreadable(*node)) return false;
  if (Mark(*node) && index::IsDirectory(node->inode)) RETURN_IF_ERROR(AddBelow(tree, node->inode));
  return true;
}

absl::Status FileSet::AddBelow(const index::Tree& tree, index::Inode directory) {
  std::vector<index::Inode> directories = {directory};
  std::vector<index::Node> links;
  const auto add = [&](const index::Node& node) {
    if (!Mark(node)) return true;
    if (index::IsDirectory(node.inode)) directories.push_back(node.inode);
    if (!node.link_target.empty()) links.push_back(node);
    return true;
  };
  while (!directories.empty()) {
    if (stop_.stop_requested()) return absl::CancelledError("stopped");
    RETURN_IF_ERROR(tree.VisitChildren(TakeLast(directories), "", add));
    for (const index::Node& link : std::exchange(links, {})) {
      ASSIGN_OR_RETURN(const std::string path, tree.PathOf(link));
      ASSIGN_OR_RETURN(const std::optional<index::Node> target, FindPath(tree, path));
      if (target) add(*target);
    }
  }
  return absl::OkStatus();
}

bool FileSet::Mark(const index::Node& node) {
  if (node.serial >= marked_.size()) marked_.resize(node.serial + 1);
  if (marked_[node.serial]) return false;
  marked_[node.serial] = true;
  return true;
}

bool FileSet::Contains(const index::File& file) const {
  return (file.node.serial < marked_.size() && marked_[file.node.serial]) ||
         (!globs_.empty() && globs_.Match(file.path));
}

Inventory FileSet::Files() const {
  return [set = std::make_shared<const FileSet>(*this)](const auto& visit) {
    return set->index_.WalkFiles([&](const index::File& file) {
      return set->Contains(file) ? visit(SourceObjectOf(set->origin_, file)) : absl::OkStatus();
    });
  };
}

void FileSet::NoteUnmatched(std::string_view text) {
  const std::string quoted = QuoteUrl(text.substr(0, 200));
  if (std::ranges::count(unmatched_examples_, quoted) > 0) return;
  if (++unmatched_ <= kMaxUnmatchedExamples) unmatched_examples_.push_back(quoted);
}

absl::Status FileSet::Unmatched() const {
  if (unmatched_ == 0) return absl::OkStatus();
  const std::uint64_t more = unmatched_ - unmatched_examples_.size();
  return Error(Code::kNotFound, Reason::kNoMatch, "no file matches {}{}",
               fmt::join(unmatched_examples_, ", "),
               more > 0 ? fmt::format(" or {} more", more) : "");
}

}  // namespace warmset::volume
