#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "base/config/glob.h"
#include "cache/index/index.h"
#include "cache/volume/inventory.h"
#include "cache/volume/path_list.h"

namespace warmset::volume {

// The files of a volume that a user has named, by globs or in lists, and what the user has named
// that is not there. A symbolic link selects its target too, if that is in the volume. It needs one
// bit for each file in the index. Make a new one once the index has changed. Not thread-safe.
class FileSet {
 public:
  // `index` must have a full listing. Both must outlive the set, and the result of Files.
  FileSet(index::Index& index, const origin::Origin& origin, std::stop_token stop)
      : index_(index), origin_(origin), stop_(std::move(stop)) {}

  // Call it at most once.
  absl::Status AddGlobs(const Globs& globs);
  // A directory's path selects all that is in it.
  absl::Status AddList(const PathList& list, bool may_be_missing = false);
  // Adds one file and returns it, if there is such a file.
  absl::StatusOr<std::optional<fetch::SourceObject>> AddFile(const std::string& path);

  bool Contains(const index::File& file) const;
  Inventory Files() const;

  // Reason::kNoMatch, naming the globs and paths that selected nothing. OK if there are none.
  absl::Status Unmatched() const;

 private:
  // The directories that links have led to, each with the Globs::StateAt of such a link.
  using Followed = std::set<std::pair<index::Inode, std::vector<bool>>>;

  // Returns whether the node is, or leads to, a file or a directory.
  absl::StatusOr<bool> AddPath(const index::Tree& tree, std::string_view path);
  absl::Status AddBelow(const index::Tree& tree, index::Inode directory);
  absl::Status AddLinks(Globs& unmatched);
  absl::Status AddThroughLink(const std::string& link, Followed& followed, Globs& unmatched);
  bool Mark(const index::Node& node);  // False if it was marked already.
  void NoteUnmatched(std::string_view text);

  index::Index& index_;
  const origin::Origin& origin_;
  std::stop_token stop_;
  Globs globs_;
  std::vector<bool> marked_;  // By serial number.
  std::uint64_t unmatched_ = 0;
  std::vector<std::string> unmatched_examples_;
};

}  // namespace warmset::volume
