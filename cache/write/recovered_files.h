#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <stop_token>
#include <string>
#include <vector>

#include "cache/write/origin_client.h"
#include "cache/write/staged_file.h"

namespace warmset::writing {

// The files that are set aside, because they may not be uploaded under their own names. Each goes
// to .warmset-recovered/TIME-NODE/PATH under its source, and stays on this node until the origin
// has it. Safe to call from many threads, but only one may upload a given file.
class RecoveredFiles {
 public:
  struct Options {
    std::string node_name;
    bool has_named_sources = false;  // A path's first name is that of its source.
  };

  struct Pending {
    Inode inode = 0;
    std::string path;  // The new one.
    std::uint64_t size = 0;
    absl::Time since;
    absl::Time retry_at = absl::InfinitePast();
    absl::Status error;  // Why the last upload failed.
  };

  // What has reached the origin since this object was made.
  struct History {
    std::uint64_t files = 0;
    std::deque<std::string> latest;  // A few, oldest first: the new path and the cause.
  };

  RecoveredFiles(const Staging& staging, const OriginClient& origin, Clock& clock, Options options);

  // Takes over what earlier servers left. Errors are those of Staging::Load.
  absl::Status Load();

  // Takes the unsent bytes of a closed staged file, which must never be written again.
  absl::Status Add(Inode file, const StagedFile::State& state);

  // Makes one attempt. OK if the file is no longer pending.
  absl::Status Upload(Inode file, const std::stop_token& stop);

  std::vector<Pending> AllPending() const;
  History GetHistory() const;

 private:
  struct File : Pending {
    StagedFileRecord record;
  };

  std::string NewPath(const std::string& path) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Remember(Inode file, const StagedFileRecord& record)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status MakeDirectoriesFor(const std::string& path, const Attempt& attempt) const;
  absl::Status Send(const File& file, const std::string& path, const std::stop_token& stop) const;

  const Staging& source_;
  const Staging staging_;
  const OriginClient& origin_;
  Clock& clock_;
  const Options options_;

  mutable Mutex mutex_;
  std::map<Inode, File> files_ ABSL_GUARDED_BY(mutex_);
  int adding_ ABSL_GUARDED_BY(mutex_) = 0;  // The calls of Add that are using the directory.
  absl::Time last_time_ ABSL_GUARDED_BY(mutex_);
  History history_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::writing
