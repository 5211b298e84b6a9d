#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "cache/write/write_context.h"

namespace warmset::writing {

// Looks up names and lists directories on a writable volume. Other nodes write to the origin too,
// so each missing name and each opened directory is revalidated against the origin. While the
// origin is unreachable, results come from the index alone; see index::Revalidator. Safe to call
// from many threads.
class DirectoryReader {
 public:
  explicit DirectoryReader(WriteContext& context) : context_(context) {}

  // Returns nothing if the lookup needs the origin; call Lookup in that case.
  std::optional<Attributes> TryLookup(const DirEntry& dir_entry);

  // The inode is 0 if there is no such name.
  absl::StatusOr<Attributes> Lookup(const DirEntry& dir_entry, const std::stop_token& stop);

  // Like WriteContext::Stat, but waits for a directory's owner and mode to be known.
  absl::StatusOr<Attributes> Stat(Inode inode, const std::stop_token& stop);

  absl::Status OpenDirectory(Inode directory, const std::stop_token& stop);
  // See Volume::List.
  absl::Status List(Inode directory, Handle handle, std::uint64_t cookie,
                    const volume::Volume::OnName& visit);
  void CloseDirectory(Handle handle);

 private:
  using Page = std::map<std::uint64_t, std::string>;  // Names by their cookies.

  // Waits until the directory's entries are in the index. Returns true if this call had to fetch
  // them from the origin, in which case they need no revalidation.
  absl::StatusOr<bool> AwaitListed(Inode directory, const std::stop_token& stop);
  absl::StatusOr<bool> IsUnlisted(Inode directory);
  absl::StatusOr<Attributes> WithStagedChanges(const Attributes& saved);

  WriteContext& context_;
  Mutex mutex_;
  // The last page that each handle received. An entry may be renamed before the next page is
  // requested, so the listing resumes from the name that the cookie had in that page.
  std::map<Handle, Page> pages_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::writing
