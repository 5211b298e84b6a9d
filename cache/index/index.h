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
  // Creates an empty index if `directory` has none, or has a damaged one. Pass `mounted` if the
  // kernel may still cache names from the lost index.
  //   IsNewerFormat: a newer release wrote the index, which is left unchanged.
  static absl::StatusOr<std::unique_ptr<Index>> Open(const std::string& directory, bool mounted);

  absl::StatusOr<Tree> Read();

  // Runs `edit` and commits, unless `edit` fails. Edits are serialized.
  absl::Status Edit(const std::function<absl::Status(Editor&)>& edit);

  absl::StatusOr<State> GetState();

  // Like Tree::VisitFiles, but `visit` may be slow: it runs between short transactions.
  absl::Status WalkFiles(const std::function<absl::Status(const File&)>& visit);

  // Like WalkFiles, for the files below `directory` ("" or "train/"), depth first and by name.
  // Starts after the path `after`, if that is set. Visits nothing if the directory does not exist.
  absl::Status WalkBelow(const std::string& directory, const std::string& after,
                         const std::function<absl::Status(const File&)>& visit);

  // See Editor::PurgeRetired.
  absl::Status PurgeRetired();

  // Declares that the kernel caches neither directory listings nor negative entries, so a new name
  // needs no invalidation.
  void SkipNewNameInvalidation() { skip_new_name_invalidation_ = true; }

  // Takes the size of the file, and about how much a listing would add to it. An error fails that
  // listing before it has changed anything.
  using GrowthCheck = std::function<absl::Status(std::uint64_t bytes, std::uint64_t added_bytes)>;
  // Call it before the index is shared between threads.
  void SetGrowthCheck(GrowthCheck check) { growth_check_ = std::move(check); }
  absl::Status CheckGrowth(std::uint64_t added_bytes) const {
    return growth_check_ ? growth_check_(FileBytes(), added_bytes) : absl::OkStatus();
  }

  // Whether State::rebuilt was set when the index was opened. Unlike that, it outlasts the listing.
  bool opened_for_rebuild() const { return opened_for_rebuild_; }

  PathHolds& holds() { return holds_; }
  const std::string& directory() const { return directory_; }
  std::uint64_t FileBytes() const { return database_->FileBytes(); }

 private:
  Index(std::string directory, std::unique_ptr<Database> database)
      : directory_(std::move(directory)), database_(std::move(database)) {}

  const std::string directory_;
  const std::unique_ptr<Database> database_;
  bool opened_for_rebuild_ = false;
  std::atomic<bool> skip_new_name_invalidation_ = false;
  GrowthCheck growth_check_;
  PathHolds holds_;
};

}  // namespace warmset::index
