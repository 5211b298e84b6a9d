#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/disk_space.h"
#include "base/fd.h"
#include "cache/write/records.h"

namespace warmset::writing {

// How much cached data is evicted at a time, to make space for files.
inline constexpr std::uint64_t kReclaimStepBytes = 64 << 20;

// The directory that holds one volume's staged files until they are uploaded. It is not part of the
// cache: nothing is evicted from it, and cached data is evicted to make space for it. Safe to call
// from many threads.
//
// Errors carry an errno (see origin::ErrnoOf): ENOSPC if the disk is full, and otherwise EIO.
class Staging {
 public:
  enum class Kind { kData, kFileRecord, kIntent, kScratch, kParts };

  struct Options {
    std::string directory;  // Created on first use.
    std::uint64_t keep_free_bytes = 0;
    std::uint64_t keep_free_inodes = 0;
    std::function<void()> reclaim = [] {};  // Evicts some cached data from the same disk.
  };

  struct Contents {
    std::map<Inode, StagedFileRecord> staged_files;
    std::map<std::uint64_t, IntentRecord> intents;
    std::map<Inode, PartsRecord> parts;
  };

  Staging(Options options, Clock& clock)
      : directory_(std::move(options.directory)),
        keep_free_bytes_(options.keep_free_bytes),
        keep_free_inodes_(options.keep_free_inodes),
        reclaim_(std::move(options.reclaim)),
        clock_(clock) {}

  // Returns the records that earlier servers left. The data of a damaged record gets a new one,
  // with Obstacle::kUnverified. Deletes the files that belong to no record.
  //   IsNewerFormat: a newer release wrote it; nothing is touched.
  absl::StatusOr<Contents> Load() const;

  absl::StatusOr<Fd> OpenData(Inode file, int flags) const;

  // Gives this directory the data of `file` in `from`, starting at `offset`, and syncs it to disk.
  // The data must not change afterwards, because it may be shared.
  absl::Status TakeData(const Staging& from, Inode file, std::uint64_t offset) const;

  // Returns an empty file with no name, for the caller that has locked the path of `file`.
  absl::StatusOr<Fd> OpenScratch(Inode file) const;

  // Replaces a record atomically with respect to a process crash. Only a `durable` record also
  // survives a crash of the machine.
  absl::Status Save(Kind kind, std::uint64_t number, std::string_view record, bool durable) const;
  void Remove(Kind kind, std::uint64_t number) const;

  std::uint64_t FreeBytes() const;

  // Waits until `bytes` are free. Evicts cached data for as long as that frees space, and then
  // waits briefly for uploaded files to be removed.
  absl::Status WaitForSpace(std::uint64_t bytes, const std::stop_token& stop) const;

  const std::string& directory() const { return directory_; }

  // Converts the error of a system call on a staged file to ENOSPC or EIO, as described above.
  absl::Status TranslateError(const absl::Status& status) const;

 private:
  DiskSpace Space() const;
  std::string PathOf(Kind kind, std::uint64_t number) const;

  const std::string directory_;
  const std::uint64_t keep_free_bytes_;
  const std::uint64_t keep_free_inodes_;
  const std::function<void()> reclaim_;
  Clock& clock_;
};

// Within a staging directory: the one for files that are being set aside.
inline constexpr char kRecoveredStaging[] = "/recovered";

// The files on a node that have changes which the origin lacks.
struct UnsentFiles {
  void Add(std::uint64_t size, absl::Time changed_at, bool is_stalled);

  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t stalled = 0;  // Those that do not merely wait for their writer or their turn.
  absl::Time since = absl::InfiniteFuture();
};

// For the staging directory of a volume that is not open. Changes nothing.
UnsentFiles CountUnsent(const std::string& directory);

// Copies `size` bytes within the kernel.
absl::Status CopyRange(const Fd& from, std::uint64_t from_offset, const Fd& to,
                       std::uint64_t to_offset, std::uint64_t size);

// Differs after each boot of the machine.
const std::string& BootId();

}  // namespace warmset::writing
