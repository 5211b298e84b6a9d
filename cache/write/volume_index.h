#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "cache/index/index.h"
#include "cache/index/lister.h"
#include "cache/index/revalidator.h"

namespace warmset::writing {

using index::Inode;

// A name in the directory `inode`. If the name is empty, it refers to `inode` itself.
struct DirEntry {
  Inode inode = 0;
  std::string name;
};

// The index's version of a file that has not been uploaded yet.
inline constexpr std::string_view kLocalOnlyVersion = "-";

// The reads and edits of a volume's index that the write path needs. Safe to call from many
// threads.
class VolumeIndex {
 public:
  using Edit = std::function<absl::Status(index::Editor&)>;

  VolumeIndex(index::Index& index, index::Lister& lister, index::Revalidator& revalidator)
      : index_(index), lister_(lister), revalidator_(revalidator) {}

  // Also finds a retired file.  NotFound: the index has been lost.
  absl::StatusOr<index::File> FileOf(Inode inode) const;
  absl::StatusOr<std::optional<index::Node>> Find(const DirEntry& dir_entry) const;
  // Fails with ESTALE for a name in a directory that has been removed.
  absl::StatusOr<std::string> PathOf(const DirEntry& dir_entry) const;
  // Returns nothing if the index lacks the path's directory.
  absl::StatusOr<std::optional<DirEntry>> Resolve(const std::string& path) const;

  // For a change that the kernel asked for, and learns of from our reply.
  absl::Status EditForKernel(const Edit& edit) const;
  // For any other change. The kernel's caches are invalidated in the background.
  absl::Status EditAndInvalidate(const Edit& edit) const;

  // Updates the entry from the origin, but gives up after the revalidator's short timeout.
  void TryRevalidate(const DirEntry& dir_entry, const std::stop_token& stop) const;

  index::Index& raw() const { return index_; }
  index::PathHolds& holds() const { return index_.holds(); }
  index::Revalidator& revalidator() const { return revalidator_; }

 private:
  index::Index& index_;
  index::Lister& lister_;
  index::Revalidator& revalidator_;
};

}  // namespace warmset::writing
