#include "cache/volume/view.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/config/scheme.h"

namespace warmset::volume {
namespace {

bool HasOwners(const NamedSource& source) { return SchemeOf(source.url).has_owners; }

Attributes ProvisionalAttributes(index::Inode directory) {
  return {.inode = directory, .mode = S_IFDIR, .modified = absl::UnixEpoch(), .provisional = true};
}

}  // namespace

absl::StatusOr<Attributes> View::Of(const index::Node& node) {
  Attributes attributes = BaseAttributes(node);
  if (index::IsDirectory(node.inode)) {
    ASSIGN_OR_RETURN(const bool pending, IsAccessPending(node));
    return pending ? ProvisionalAttributes(node.inode) : attributes;
  }
  ASSIGN_OR_RETURN(attributes.always_fresh, IsAlwaysFresh(node.parent, node.name));
  return attributes;
}

absl::StatusOr<Attributes> View::OfMissing(index::Inode directory, std::string_view name) {
  Attributes attributes;
  ASSIGN_OR_RETURN(attributes.always_fresh, IsAlwaysFresh(directory, name));
  return attributes;
}

Attributes View::OfLostDirectory(index::Inode directory) const {
  return std::ranges::any_of(dataset_->sources, HasOwners) ? ProvisionalAttributes(directory)
                                                           : BaseAttributes({.inode = directory});
}

Attributes View::BaseAttributes(const index::Node& node) const {
  const bool directory = index::IsDirectory(node.inode);
  const origin::Access access = node.access.value_or(origin::Access{
      dataset_->uid, dataset_->gid, directory ? dataset_->dir_mode : dataset_->file_mode});
  Attributes attributes{.inode = node.inode,
                        .mode = (directory ? S_IFDIR : S_IFREG) | (access.mode & ALLPERMS),
                        .uid = access.uid,
                        .gid = access.gid,
                        .size = node.size,
                        .modified = node.modified,
                        .changed = node.changed};
  if (!node.link_target.empty()) {
    attributes.mode = S_IFLNK | ACCESSPERMS;
    attributes.size = node.link_target.size();
  }
  return attributes;
}

absl::StatusOr<bool> View::IsAlwaysFresh(index::Inode directory, std::string_view name) {
  if (!dataset_->always_fresh) return false;
  if (directory != directory_) {
    ASSIGN_OR_RETURN(const std::optional<index::Node> node, tree_.Get(directory));
    if (!node) return false;  // The directory belongs to a lost index.
    ASSIGN_OR_RETURN(prefix_, tree_.PathOf({.parent = directory}));
    directory_ = directory;
  }
  return dataset_->always_fresh->Match(std::string(prefix_).append(name));
}

absl::StatusOr<bool> View::IsAccessPending(const index::Node& directory) const {
  const std::vector<NamedSource>& sources = dataset_->sources;
  if (directory.access || std::ranges::none_of(sources, HasOwners)) return false;
  ASSIGN_OR_RETURN(const index::State state, tree_.GetState());
  if (directory.serial < state.next_serial_at_listing) return false;
  if (sources.front().name.empty()) return true;

  ASSIGN_OR_RETURN(const std::string path, tree_.PathOf(directory));
  const std::string top = path.substr(0, path.find('/'));
  return std::ranges::any_of(
      sources, [&](const NamedSource& source) { return source.name == top && HasOwners(source); });
}

}  // namespace warmset::volume
