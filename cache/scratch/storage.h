#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>

#include "base/mutex.h"
#include "base/threads.h"
#include "cache/scratch/tables.h"
#include "cache/write/staging.h"

namespace warmset::scratch {

// A layer's directory on the node's disk: its tables, one data file for each regular file, and the
// limit on their size. Nothing is created before the first change, so a pod starts and reads on a
// full disk. Safe to call from many threads.
//
// A change that does not fit fails with ENOSPC (see origin::ErrnoOf).
class Storage {
 public:
  // Each name is charged one such block, and each file's size is rounded up to whole ones.
  static constexpr std::uint64_t kChargeBytes = 4096;

  struct Options {
    writing::Staging::Options disk;  // A layer shares the disk with the cache as staged files do.
    std::uint64_t limit_bytes = 0;
    // Whether the kernel still caches an inode, which it does while the file is open.
    std::function<bool(Inode)> kernel_knows;
    // Whether an earlier server has changed the layer, and how to tell a later one. That must not
    // depend on the disk.
    bool changed_before = false;
    std::function<void()> note_changed;
  };

  // Does not touch the disk. The first Read resumes from what an earlier server left there. If that
  // is lost, every call fails with EIO, since the volume's files would pass for the changed ones.
  explicit Storage(Options options);

  absl::StatusOr<Tables> Read();
  // Runs `edit` and commits, unless it fails. Edits are serialized, and must not be nested.
  absl::Status Edit(const std::function<absl::Status(Tables&)>& edit);

  // Checks that `bytes` more fit, and has cached data evicted if the disk needs that. Must not be
  // called within an edit.
  absl::Status MakeRoom(std::uint64_t bytes, const std::stop_token& stop);
  // The same, for bytes that do not count against the limit.
  absl::Status WaitForDisk(std::uint64_t bytes, const std::stop_token& stop) const {
    return disk_.WaitForSpace(bytes, stop);
  }

  // Data files. One must be created before the edit that adds its node is committed.
  absl::Status CreateData(Inode file);
  void RemoveData(Inode file);
  absl::StatusOr<struct stat> StatData(Inode file) const;
  absl::StatusOr<std::string> ReadData(Inode file, std::uint64_t offset, std::size_t size) const;
  absl::Status WriteData(Inode file, std::uint64_t offset, std::span<const char> bytes,
                         const std::stop_token& stop);
  absl::Status TruncateData(Inode file, std::uint64_t size);
  absl::Status SetDataTime(Inode file, absl::Time modified);

  // Deletes the orphans that no process has open. This also happens in the background.
  absl::Status DeleteOrphans();

  std::uint64_t limit_bytes() const { return limit_bytes_; }
  // What is left of the limit.
  std::uint64_t FreeBytes() const;

 private:
  absl::Status OpenDatabase();
  absl::Status CountData(Database& database);
  absl::Status CheckLimit(std::uint64_t bytes);
  // Runs `change`, which may grow the file to `size` bytes.
  absl::Status Resize(Inode file, std::uint64_t size,
                      const std::function<absl::Status(const Fd&)>& change);
  std::string PathOf(Inode file) const;
  absl::Status Translate(const absl::Status& status) const;

  const writing::Staging disk_;
  const std::string data_directory_;
  const std::uint64_t limit_bytes_;
  const std::function<bool(Inode)> kernel_knows_;
  const bool changed_before_;
  const std::function<void()> note_changed_;

  Mutex open_mutex_;
  std::unique_ptr<Database> owned_database_ ABSL_GUARDED_BY(open_mutex_);
  std::atomic<Database*> database_ = nullptr;  // Null until it is needed.

  Mutex resize_mutex_;  // Taken before an edit begins.
  std::atomic<std::uint64_t> data_bytes_ = 0;
  std::atomic<std::uint64_t> names_ = 0;

  ThreadGroup threads_;
};

}  // namespace warmset::scratch
