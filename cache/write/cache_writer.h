#pragma once

#include <deque>
#include <functional>
#include <map>
#include <stop_token>
#include <string>

#include "cache/write/change_locks.h"
#include "cache/write/dependencies.h"
#include "cache/write/staged_files.h"

namespace warmset::writing {

// Keeps written data in the cache. Blocks are keyed by path and version, so this class copies
// each staged file into the cache after its upload, and moves blocks to new keys when their file is
// renamed. A failure here costs only performance. Safe to call from many threads, but only one
// thread may call RunOnce.
class CacheWriter {
 public:
  struct Options {
    // A closed file stays staged for this long before it is cached. A rename often follows a close,
    // and would otherwise cause the file to be cached twice.
    absl::Duration linger;
    std::function<bool()> shares_files;  // Whether another volume may be reading the same files.
  };

  CacheWriter(const Dependencies& volume, const VolumeIndex& index, StagedFiles& staged_files,
              ChangeLocks& locks, Clock& clock, Options options);

  // Queues a move of the blocks of a file whose path or version changed, but whose contents did
  // not.
  void Rekey(const index::File& before, const index::File& after);

  // Like Rekey, for every file below a renamed directory. `versions` has the files whose version
  // changed, by their new path.
  void RekeyDirectory(Inode directory, std::string from, std::string to,
                      std::map<std::string, origin::Changed> versions);

  // Erases the cached blocks of a version that has been overwritten.
  void EraseBlocks(const index::File& before);

  // Runs the queued jobs. Then caches and drops the staged files that are no longer needed.
  void RunOnce(const std::stop_token& stop);
  bool HasWork() const;

 private:
  using Job = std::function<void(const std::stop_token&)>;
  // Reads a block into `buffer` and returns its bytes. Returns nothing to skip the block.
  using ReadBlock = std::function<std::optional<std::span<const char>>(std::uint32_t block,
                                                                       std::span<char> buffer)>;

  void Add(Job job);
  void MoveBlocks(const fetch::SourceObject& from, const fetch::SourceObject& to,
                  const std::stop_token& stop);
  void CacheStagedFile(StagedFile& staged, const std::stop_token& stop);
  void WriteBlocks(const fetch::SourceObject& source, const ReadBlock& read,
                   const std::stop_token& stop);

  const origin::Origin& origin_;
  const volume::Kernel& kernel_;
  store::Store& store_;
  Pool& buffers_;
  const std::string owner_;
  const VolumeIndex& index_;
  StagedFiles& staged_files_;
  ChangeLocks& locks_;
  Clock& clock_;
  const Options options_;

  mutable Mutex mutex_;
  std::deque<Job> jobs_ ABSL_GUARDED_BY(mutex_);  // A job stays queued while it runs.
};

}  // namespace warmset::writing
