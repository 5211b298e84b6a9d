#pragma once

#include <sys/stat.h>

#include <atomic>
#include <span>
#include <string>
#include <vector>

#include "base/config/source.h"
#include "base/fd.h"
#include "cache/origin/origin.h"
#include "cache/origin/posix/threads.h"

namespace warmset::origin {

// The system calls that read a source on a mounted file system. Any of them may block forever.
// Errors are the same as Origin's. Safe to call from many threads.
//
// No symbolic link is followed, either in the prefix or below it.
class PosixTree {
 public:
  using Progress = ShareThreads::Progress;

  // `source` must be at or below `prefix`.
  PosixTree(const SourceUrl& prefix, const SourceUrl& source, bool writable);

  // Returns the path of `key` on the host.
  std::string PathOf(std::string_view key) const;

  // Returns the entry of the source itself: a file with the key "", or a directory with the key
  // "/". An empty directory is an error unless the source is writable.
  absl::StatusOr<Entry> StatRoot();

  // Returns the names in `directory` ("" or "train/"), each once. Returns no names if the directory
  // is missing or unreadable.
  absl::StatusOr<std::vector<std::string>> ListNames(const std::string& directory,
                                                     Progress& progress);

  // Omits names that no longer exist or are not a file, directory or symbolic link. An unreadable
  // directory gets the mode Access::kUnreadable, so that readers cannot open it either.
  absl::StatusOr<std::vector<Entry>> StatNames(const std::string& directory,
                                               std::span<const std::string> names,
                                               Progress& progress);

  absl::StatusOr<Entry> Inspect(const std::string& name);  // See Mutator.
  absl::StatusOr<Entry> Stat(const std::string& key);
  absl::Status Read(const Object& object, std::uint64_t offset, std::span<char> out,
                    Progress& progress);

  // Opens the source. Fails unless it is a directory and its share is mounted.
  absl::StatusOr<Fd> OpenForChanges();

 private:
  absl::StatusOr<Fd> OpenPrefix(int flags) const;
  absl::StatusOr<Fd> OpenSource(int flags);
  absl::StatusOr<Fd> Open(const std::string& key, int flags);

  // Returns the error for a missing `key`: NotFound, or Unavailable if the share may be unmounted.
  absl::Status MissingError(const std::string& key);
  bool MayBeEmpty(const struct stat& source) const;

  const std::string prefix_;  // "/mnt/lustre"
  // The source's path relative to `prefix_`: "" or "speech/2024".
  const std::string relative_source_;
  const std::string source_;
  const bool writable_;
  std::atomic<dev_t> device_ = 0;  // The device on which StatRoot last found the source, or 0.
};

}  // namespace warmset::origin
