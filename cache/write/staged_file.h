#pragma once

#include <fcntl.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/mutex.h"
#include "cache/index/path_holds.h"
#include "cache/write/staging.h"
#include "cache/write/writer_processes.h"

namespace warmset::writing {

// The local copy of one file, from when the file is opened for writing until both the origin and
// the cache have it. Each call saves the state that a restarted server needs before it returns.
// Safe to call from many threads, but some calls require the lock on the file's path, as noted.
class StagedFile {
 public:
  // A snapshot of the file's state.
  struct State : StagedFileRecord {
    std::uint64_t size = 0;           // Valid if `filled`.
    std::uint64_t changes = 0;        // Incremented before each write.
    absl::Time modified;              // Valid if `dirty`.
    absl::Time dirty_since;           // Reset when an upload starts.
    absl::Time used_at;               // The last open, close or change.
    absl::Status upload_error;        // Why the last upload failed.
    std::uint64_t uploaded_size = 0;  // The size that the index has.
  };

  StagedFile(const Staging& staging, Inode inode, StagedFileRecord record,
             std::uint64_t uploaded_size);

  Inode inode() const { return inode_; }
  WriterProcesses& writer_processes() { return writer_processes_; }
  State GetState() const;

  // Requires the path lock.
  absl::Status Open(Handle handle, const origin::Caller& caller);
  // Closes every handle if `handle` is nullopt.
  void Close(std::optional<Handle> handle);

  // The hold keeps listings from changing the file's entry in the index. It is released once the
  // file is unlinked, or is both closed and clean.
  void SetHold(index::PathHolds::Hold hold);

  // Both require the path lock. To fill a staged file, write the file's current contents to the
  // descriptor from BeginFill, and then call EndFill.
  absl::StatusOr<Fd> BeginFill() const { return staging_.OpenData(inode_, kNewFile); }
  absl::Status EndFill(std::uint64_t size);

  // Returns false, and writes nothing, if the file is not filled or the range is being uploaded.
  // Neither can happen to a caller that holds the path lock and has filled the file.
  absl::StatusOr<bool> Write(std::uint64_t offset, std::span<const char> bytes);

  // These require the path lock. The file must be filled, except for Truncate(0) and MarkUnlinked.
  absl::Status Truncate(std::uint64_t size);
  absl::Status SetModified(absl::Time modified);
  absl::Status MarkModeSet();
  void MarkUnlinked();

  // Returns the number of bytes read, which is short at the end of the file. Returns nothing if the
  // file is not filled or has been discarded.
  absl::StatusOr<std::optional<std::size_t>> Read(std::uint64_t offset, std::span<char> out) const;

  // Hold the path lock from BeginUpload until EndUpload. In between, only bytes beyond the size in
  // the returned state can change.
  State BeginUpload();
  void EndUpload(const State& uploaded, const absl::Status& outcome);
  absl::StatusOr<Fd> OpenForReading() const { return staging_.OpenData(inode_, O_RDONLY); }

  void Discard();  // Requires the path lock.

 private:
  static constexpr int kNewFile = O_WRONLY | O_CREAT | O_TRUNC;

  absl::Status Save(const StagedFileRecord& next) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status MarkDirty() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteUse() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Staging& staging_;
  const Inode inode_;
  WriterProcesses writer_processes_;

  mutable Mutex mutex_;
  State state_ ABSL_GUARDED_BY(mutex_);
  std::uint64_t uploading_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool discarded_ ABSL_GUARDED_BY(mutex_) = false;
  index::PathHolds::Hold hold_ ABSL_GUARDED_BY(mutex_);
};

// Whether the file is closed but still has changes to upload, because the origin rejected them or
// they came through a memory mapping. No other copy of those changes exists, so such a file is
// synced to disk to survive a power failure.
inline bool IsClosedAndDirty(const StagedFileRecord& record) {
  return record.handles.empty() && record.dirty && !record.unlinked;
}

}  // namespace warmset::writing
