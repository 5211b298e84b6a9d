#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "cache/write/records.h"

namespace warmset::writing {

// The directory that holds one volume's staged files until they are uploaded. It is not part of the
// cache: nothing is evicted from it, and cached data is evicted to make space for it. Safe to call
// from many threads.
//
// Errors carry an errno (see origin::ErrnoOf): ENOSPC if the disk is full, and otherwise EIO.
class Staging {
 public:
  enum class Kind { kData, kFileRecord, kIntent };

  struct Contents {
    std::map<Inode, StagedFileRecord> staged_files;
    std::map<std::uint64_t, IntentRecord> intents;
  };

  // The directory is created on first use.
  Staging(std::string directory, std::uint64_t keep_free_bytes)
      : directory_(std::move(directory)), keep_free_bytes_(keep_free_bytes) {}

  // Returns the records that earlier servers left. Deletes damaged records, and files that belong
  // to no record.
  //   IsNewerFormat: a newer release wrote it; nothing is touched.
  absl::StatusOr<Contents> Load() const;

  absl::StatusOr<Fd> OpenData(Inode file, int flags) const;

  // Replaces a record atomically with respect to a process crash. Only a `durable` record also
  // survives a crash of the machine.
  absl::Status Save(Kind kind, std::uint64_t number, std::string_view record, bool durable) const;
  void Remove(Kind kind, std::uint64_t number) const;

  std::uint64_t FreeBytes() const;

  // Waits until `bytes` are free. Calls `reclaim` for as long as that frees space, and then waits
  // briefly for uploaded files to be removed.
  absl::Status WaitForSpace(std::uint64_t bytes, const std::function<void()>& reclaim,
                            const std::stop_token& stop) const;

  // Converts the error of a system call on a staged file to ENOSPC or EIO, as described above.
  absl::Status TranslateError(const absl::Status& status) const;

 private:
  std::uint64_t DiskFreeBytes() const;
  std::string PathOf(Kind kind, std::uint64_t number) const;

  const std::string directory_;
  const std::uint64_t keep_free_bytes_;
};

// Differs after each boot of the machine.
const std::string& BootId();

}  // namespace warmset::writing
