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

// The system calls that read a source on a mounted file system. Any of them may block for ever.
// Errors are as Origin's. Safe to call from many threads.
//
// The prefix is the administrator's, and may lead through links. Below it, none is followed.
class PosixTree {
 public:
  using Progress = ShareThreads::Progress;

  // `prefix` covers `source`.
  PosixTree(const SourceUrl& prefix, const SourceUrl& source, bool writable);

  // Where `key` is on the host.
  std::string PathOf(std::string_view key) const;

  // The source itself: one file under the key "", or a directory under "/". That is not empty,
  // unless it is writable.
  absl::StatusOr<Entry> Top();

  // The names in `directory` ("" or "train/"), each once. None if it is gone or closed to us.
  absl::StatusOr<std::vector<std::string>> Names(const std::string& directory, Progress& progress);

  // Leaves out what is gone, and what is no file, directory or link. A directory that is closed to
  // us gets the mode 0, so that it is closed to readers too.
  absl::StatusOr<std::vector<Entry>> Describe(const std::string& directory,
                                              std::span<const std::string> names,
                                              Progress& progress);

  absl::StatusOr<Entry> Inspect(const std::string& name);  // See Mutator.
  absl::StatusOr<Entry> Stat(const std::string& key);
  absl::Status Read(const Object& object, std::uint64_t offset, std::span<char> out,
                    Progress& progress);

  // The source, if it is a directory and its share is mounted.
  absl::StatusOr<Fd> OpenForChanges();

 private:
  absl::StatusOr<Fd> OpenPrefix(int flags) const;
  absl::StatusOr<Fd> OpenSource(int flags);
  absl::StatusOr<Fd> Open(const std::string& key, int flags);

  // Why there is nothing at `key`: NotFound, or Unavailable if the share may be unmounted.
  absl::Status Absence(const std::string& key);
  bool MayBeEmpty(const struct stat& source) const;

  const std::string prefix_;  // "/mnt/lustre"
  const std::string below_;   // From there to the source: "" or "speech/2024".
  const std::string source_;
  const bool writable_;
  std::atomic<dev_t> device_ = 0;  // On which the source was last seen to hold something.
};

}  // namespace warmset::origin
