#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "cache/db/database.h"
#include "cache/index/editor.h"
#include "cache/index/path_holds.h"
#include "cache/index/tree.h"

namespace warmset::index {

// The saved names, sizes, versions and inode numbers of one volume. Safe to call from many threads.
class Index {
 public:
  // Starts empty if there is none in `directory`, or only a damaged one. `mounted` says that a
  // kernel may have names from such a one.
  //   IsNewerFormat: a newer release wrote it; it is left as it is.
  static absl::StatusOr<std::unique_ptr<Index>> Open(const std::string& directory, bool mounted);

  absl::StatusOr<Tree> Read();

  // Runs `edit`, after the edits before it, and commits unless it fails.
  absl::Status Edit(const std::function<absl::Status(Editor&)>& edit);

  absl::StatusOr<State> GetState();

  // Tree::VisitFiles for a `visit` that takes its time: it runs between short transactions.
  absl::Status WalkFiles(const std::function<absl::Status(const File&)>& visit);

  // Likewise, the files below `directory` ("" or "train/"), depth first and by name. It begins
  // after the path `after`, if that is set. A directory that is not there has none.
  absl::Status WalkBelow(const std::string& directory, const std::string& after,
                         const std::function<absl::Status(const File&)>& visit);

  // See Editor::PurgeRetired.
  absl::Status PurgeRetired();

  // Says that the kernel keeps neither listings nor missing names, so a new name is never stale.
  void SetAdditionsQuiet() { additions_quiet_ = true; }

  PathHolds& holds() { return holds_; }
  const std::string& directory() const { return directory_; }
  std::uint64_t FileBytes() const { return database_->FileBytes(); }

 private:
  Index(std::string directory, std::unique_ptr<Database> database)
      : directory_(std::move(directory)), database_(std::move(database)) {}

  const std::string directory_;
  const std::unique_ptr<Database> database_;
  std::atomic<bool> additions_quiet_ = false;
  PathHolds holds_;
};

}  // namespace warmset::index
