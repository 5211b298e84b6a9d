#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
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

  // The name, or its absence, must be asked for again at each use.
  bool always_fresh = false;
  // A directory whose owner and mode are not known yet. It is shown closed, which must not be
  // cached.
  bool provisional = false;
};

// How a tree's nodes are shown under a dataset's options. It lives no longer than the tree.
class View {
 public:
  View(const index::Tree& tree, std::shared_ptr<const DatasetOptions> dataset)
      : tree_(tree), dataset_(std::move(dataset)) {}

  absl::StatusOr<Attributes> Of(const index::Node& node);

  // A name that the directory does not have. Its inode is 0.
  absl::StatusOr<Attributes> OfMissing(index::Inode directory, std::string_view name);

  // A directory that the kernel knows from an index that was lost.
  Attributes OfLostDirectory(index::Inode directory) const;

 private:
  Attributes Show(const index::Node& node) const;
  absl::StatusOr<bool> IsAlwaysFresh(index::Inode directory, std::string_view name);
  absl::StatusOr<bool> AwaitsAccess(const index::Node& directory) const;

  const index::Tree& tree_;
  const std::shared_ptr<const DatasetOptions> dataset_;

  // The last directory that was asked about, and its path with a slash.
  index::Inode directory_ = index::kRoot;
  std::string prefix_;
};

}  // namespace warmset::volume
