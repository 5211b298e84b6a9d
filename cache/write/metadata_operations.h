#pragma once

#include <cstdint>
#include <string>

#include "cache/write/file_operations.h"

namespace warmset::writing {

// Changes to a writable volume's names, owners, modes and times. Each returns once the origin has
// it. Safe to call from many threads.
//
// The kernel has looked each name up, and holds its directory's lock. So if an attempt comes
// `again` and finds its work done, it is the one that did it.
class Names {
 public:
  Names(WriteContext& context, Files& files, Warmer& warmer)
      : context_(context), files_(files), warmer_(warmer) {}

  absl::StatusOr<Attributes> MakeDirectory(const DirEntry& spot, std::uint32_t mode,
                                           const Attempt& attempt);
  absl::StatusOr<Attributes> MakeLink(const DirEntry& spot, const std::string& target,
                                      const Attempt& attempt);

  // A file, or a directory that is empty.
  absl::Status Remove(const DirEntry& spot, const Attempt& attempt);

  absl::Status Rename(const DirEntry& from, const DirEntry& to, bool may_replace,
                      const Attempt& attempt);

  // Finishes a rename that was postponed, or gives it up. Its paths must be locked. It fails only
  // if it is postponed again.
  absl::Status Resume(Intent intent, const std::stop_token& stop);

  // Fills in the revision's `known` and `shown`.
  absl::Status SetAttributes(Inode inode, origin::AttributeChange revision, const Attempt& attempt);

 private:
  absl::StatusOr<std::optional<Attributes>> FindTaken(const DirEntry& spot, const Attempt& attempt);
  absl::Status CheckEmpty(const index::Node& node);
  absl::Status Vacate(const index::Node& node, const std::string& path, const Attempt& attempt);
  absl::StatusOr<origin::Changed> ReviseAtOrigin(const index::File& file,
                                                 origin::AttributeChange revision,
                                                 const Attempt& attempt);
  absl::Status Move(Intent intent, const Attempt& attempt, bool quiet);
  absl::Status RecordRename(const Intent& intent, const std::vector<origin::Changed>& moved,
                            bool quiet);

  WriteContext& context_;
  Files& files_;
  Warmer& warmer_;
};

}  // namespace warmset::writing
