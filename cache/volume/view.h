#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/config/options.h"
#include "cache/index/tree.h"

namespace warmset::volume {

struct Attributes {
  index::Inode inode = 0;
  mode_t mode = 0;  // With the file's type.
  uid_t uid = 0;
  gid_t gid = 0;
  std::uint64_t size = 0;
  absl::Time modified;

  // The kernel must look the name up again on each use, even if the name does not exist.
  bool always_fresh = false;
  // Set for a directory whose owner and mode are not known yet. The directory is shown with no
  // permissions, and these attributes must not be cached.
  bool provisional = false;

  // The rest is for writable volumes and scratch layers.
  std::optional<absl::Time> changed;  // See index::Node.
  // How long the kernel may use the name without another lookup.
  absl::Duration name_lifetime = absl::InfiniteDuration();
  // For a directory's entry: the file may turn out to be a symbolic link when it is looked up.
  bool type_unknown = false;
  // 1 for a directory, which tells `find` that its subdirectories are not counted.
  std::uint32_t links = 1;
};

// Computes the attributes of a tree's nodes under a dataset's options. Must not outlive the tree.
class View {
 public:
  View(const index::Tree& tree, std::shared_ptr<const DatasetOptions> dataset)
      : tree_(tree), dataset_(std::move(dataset)) {}

  absl::StatusOr<Attributes> Of(const index::Node& node);

  // For a name that is not in the directory. The result's inode is 0.
  absl::StatusOr<Attributes> OfMissing(index::Inode directory, std::string_view name);

  // For a directory that the kernel cached from an index that has since been lost.
  Attributes OfLostDirectory(index::Inode directory) const;

 private:
  Attributes BaseAttributes(const index::Node& node) const;
  absl::StatusOr<bool> IsAlwaysFresh(index::Inode directory, std::string_view name);
  absl::StatusOr<bool> IsAccessPending(const index::Node& directory) const;

  const index::Tree& tree_;
  const std::shared_ptr<const DatasetOptions> dataset_;

  // The directory of the last call, and its path with a trailing slash.
  index::Inode directory_ = index::kRoot;
  std::string prefix_;
};

}  // namespace warmset::volume
