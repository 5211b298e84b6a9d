#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/config/options.h"
#include "cache/write/name_lifetimes.h"
#include "cache/write/name_revalidator.h"

namespace warmset::writing {

// Looks up names and lists directories on a writable volume, where other nodes write to the origin
// too. Safe to call from many threads.
//
// Under Consistency::kCloseToOpen, each lookup of a file and each opening of a directory waits for
// the origin. Under kListing, the origin is asked about missing names, about opened directories,
// and once about each name's attributes; if it does not reply soon, the index is used.
class DirectoryReader {
 public:
  DirectoryReader(volume::Volume& volume, const OriginClient& origin, const VolumeIndex& index,
                  StagedFiles& staged_files, ChangeLocks& locks, Clock& clock)
      : volume_(volume),
        origin_(origin),
        index_(index),
        staged_files_(staged_files),
        clock_(clock),
        names_(origin, index, staged_files, locks),
        lifetimes_(index, clock) {}

  void SetConsistency(Consistency consistency) { consistency_ = consistency; }
  bool is_close_to_open() const { return consistency_ == Consistency::kCloseToOpen; }

  // Returns nothing if the lookup needs the origin; call Lookup in that case.
  std::optional<Attributes> TryLookup(const DirEntry& dir_entry);

  // The inode is 0 if there is no such name.
  absl::StatusOr<Attributes> Lookup(const DirEntry& dir_entry, const std::stop_token& stop);

  // Call it for each name that this node makes. Adds how long the kernel may use the name.
  Attributes NoteMade(const Attributes& made);

  // Like StagedFiles::Stat, but waits for a directory's owner and mode to be known.
  absl::StatusOr<Attributes> Stat(Inode inode, const std::stop_token& stop);

  absl::Status OpenDirectory(Inode directory, const std::stop_token& stop);
  // See Volume::List.
  absl::Status List(Inode directory, Handle handle, std::uint64_t cookie,
                    const volume::Volume::OnName& visit);
  void CloseDirectory(Handle handle);

 private:
  using Page = std::map<std::uint64_t, std::string>;  // Names by their cookies.

  // False in a volume's read-only sources, which are shown as a read-only volume shows them.
  bool IsWritable(Inode directory) const;
  bool NeedsOrigin(const Attributes& attributes) const;
  Attributes WithNameLifetime(Attributes attributes) const;
  void InspectNextNames(const DirEntry& dir_entry);

  // Waits until the directory's entries are in the index. Returns true if this call had to fetch
  // them from the origin, in which case they need no revalidation.
  absl::StatusOr<bool> AwaitListed(Inode directory, const std::stop_token& stop);
  absl::StatusOr<bool> IsUnlisted(Inode directory);
  absl::StatusOr<Attributes> WithStagedChanges(const Attributes& saved);

  volume::Volume& volume_;
  const OriginClient& origin_;
  const VolumeIndex& index_;
  const StagedFiles& staged_files_;
  Clock& clock_;
  NameRevalidator names_;
  NameLifetimes lifetimes_;
  std::atomic<Consistency> consistency_ = Consistency::kCloseToOpen;
  // By inode number. An earlier listing of a directory must not be applied after a later one.
  PathLocks listing_locks_;

  Mutex mutex_;
  // The last page that each handle received. An entry may be renamed before the next page is
  // requested, so the listing resumes from the name that the cookie had in that page.
  std::map<Handle, Page> pages_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::writing
