#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "cache/write/write_context.h"

namespace warmset::writing {

// Looking up and listing names on a writable volume. Other nodes write there too, so the origin is
// asked about each name that is missing, and each directory that is opened. If it is away, the
// index answers alone; see index::Revalidator. Safe to call from many threads.
class Browser {
 public:
  explicit Browser(WriteContext& context) : context_(context) {}

  // Nothing if that takes the origin; then call Lookup.
  std::optional<Attributes> TryLookup(const DirEntry& spot);

  // The inode is 0 if there is no such name.
  absl::StatusOr<Attributes> Lookup(const DirEntry& spot, const std::stop_token& stop);

  // Like WriteContext::Stat, but waits for a directory's owner and mode to be known.
  absl::StatusOr<Attributes> Stat(Inode inode, const std::stop_token& stop);

  absl::Status OpenDirectory(Inode directory, const std::stop_token& stop);
  // See Volume::List.
  absl::Status List(Inode directory, Handle handle, std::uint64_t cookie,
                    const volume::Volume::OnName& take);
  void CloseDirectory(Handle handle);

 private:
  using Page = std::map<std::uint64_t, std::string>;  // Names by their cookies.

  // True if the directory has just been listed.
  absl::StatusOr<bool> AwaitListed(Inode directory, const std::stop_token& stop);
  absl::StatusOr<bool> IsUnknown(Inode directory);
  absl::StatusOr<Attributes> Show(const Attributes& saved);

  WriteContext& context_;
  Mutex mutex_;
  // The last that each handle was given, since a name may be renamed before the next is asked for.
  std::map<Handle, Page> pages_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::writing
