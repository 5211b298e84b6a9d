#pragma once

#include <cstdint>
#include <string>

#include "cache/write/file_operations.h"

namespace warmset::writing {

// Changes the names, owners, modes and times in a writable volume. Each call returns once the
// origin has the change, except that a new mode or time of a dirty file is uploaded with the file.
// Safe to call from many threads.
//
// The kernel has already looked up each name, and holds the lock of its directory. So if a repeated
// attempt finds its change already made, the earlier attempt made it, and the call succeeds.
class MetadataOperations {
 public:
  struct Dependencies {
    const OriginClient& origin;
    const VolumeIndex& index;
    StagedFiles& staged_files;
    Intents& intents;
    ChangeLocks& locks;
    Uploader& uploader;
    CacheWriter& cache_writer;
  };

  explicit MetadataOperations(const Dependencies& dependencies);

  absl::StatusOr<Attributes> MakeDirectory(const DirEntry& dir_entry, std::uint32_t mode,
                                           const Attempt& attempt);
  absl::StatusOr<Attributes> MakeLink(const DirEntry& dir_entry, const std::string& target,
                                      const Attempt& attempt);

  // Removes a file or an empty directory.
  absl::Status Remove(const DirEntry& dir_entry, const Attempt& attempt);

  absl::Status Rename(const DirEntry& from, const DirEntry& to, bool may_replace,
                      const Attempt& attempt);

  // Finishes or abandons a postponed rename. Its paths must be locked. Returns an error only if the
  // rename is postponed again.
  absl::Status Resume(Intent intent, const std::stop_token& stop);

  // Applies a chmod, chown or utimens. The caller sets only the new values in `change`; this call
  // fills in the file's current version and attributes.
  absl::Status SetAttributes(Inode inode, origin::AttributeChange change, const Attempt& attempt);

 private:
  absl::StatusOr<std::optional<Attributes>> FindExisting(const DirEntry& dir_entry,
                                                         const Attempt& attempt);
  absl::StatusOr<std::optional<index::Node>> FindOldName(const DirEntry& dir_entry,
                                                         const Attempt& attempt) const;
  void RelistUnlessEmpty(const DirEntry& dir_entry, const std::stop_token& stop);
  absl::Status CheckNotRewritten(const index::Node& node, const std::string& path,
                                 const std::stop_token& stop) const;
  absl::Status CheckEmpty(const index::Node& node);
  absl::Status PreserveParent(const index::Node& node, const std::string& path,
                              const Attempt& attempt);
  absl::StatusOr<origin::Changed> SetAttributesAtOrigin(const index::File& file,
                                                        origin::AttributeChange change,
                                                        const Attempt& attempt);
  absl::Status Move(Intent intent, bool may_replace, const Attempt& attempt);
  absl::Status MoveStagedFiles(const Intent& intent, const std::vector<origin::Changed>& moved);
  absl::Status RecordRename(const Intent& intent, const std::vector<origin::Changed>& moved,
                            bool for_kernel);

  const OriginClient& origin_;
  const VolumeIndex& index_;
  StagedFiles& staged_files_;
  Intents& intents_;
  ChangeLocks& locks_;
  Uploader& uploader_;
  CacheWriter& cache_writer_;
};

}  // namespace warmset::writing
