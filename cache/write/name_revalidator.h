#pragma once

#include <optional>
#include <stop_token>
#include <string>

#include "cache/write/change_locks.h"
#include "cache/write/origin_client.h"
#include "cache/write/staged_files.h"

namespace warmset::writing {

// Asks the origin about a name, for close-to-open consistency. Unlike index::Revalidator it never
// settles for the saved listing: it retries an unreachable origin, and then fails. Safe to call
// from many threads.
class NameRevalidator {
 public:
  NameRevalidator(const OriginClient& origin, const VolumeIndex& index, StagedFiles& staged_files,
                  ChangeLocks& locks)
      : origin_(origin), index_(index), staged_files_(staged_files), locks_(locks) {}

  // Updates the index, and returns the inode of a version that the name had during the call. That
  // is 0 if it had none. A staged file keeps the name unless another client has changed the file.
  absl::StatusOr<Inode> Revalidate(const DirEntry& dir_entry, const std::stop_token& stop);

 private:
  // What this node has under a name, and what the origin has.
  struct Comparison {
    Inode inode() const { return node ? node->inode : 0; }

    std::string path;
    std::optional<index::Node> node;
    std::shared_ptr<StagedFile> staged;  // Only if it is in use.
    std::optional<origin::Entry> entry;
    bool matches = false;
  };

  absl::StatusOr<Comparison> Compare(const DirEntry& dir_entry, const std::stop_token& stop) const;
  // Returns nothing if the name has changed in the index since the comparison.
  absl::StatusOr<std::optional<Inode>> Apply(const DirEntry& dir_entry, const Comparison& compared,
                                             const index::PathHolds::Watch* watch) const;

  const OriginClient& origin_;
  const VolumeIndex& index_;
  StagedFiles& staged_files_;
  ChangeLocks& locks_;
};

}  // namespace warmset::writing
