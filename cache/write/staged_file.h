#pragma once

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "cache/index/path_holds.h"
#include "cache/write/change_map.h"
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
    // Whether the name must keep showing this file, whatever a listing says.
    bool IsInUse() const { return !unlinked && (dirty || !handles.empty()); }
    // With RWF_NOAPPEND, a descriptor that has O_APPEND can write over bytes that were sent.
    bool IsAppend(std::uint64_t offset, bool has_append_flag) const {
      return has_append_flag && offset >= std::max(sent_size, commit ? commit->staged_size : 0);
    }

    std::uint64_t size = 0;             // Valid if `filled`.
    std::uint64_t changes = 0;          // Incremented before each write.
    std::uint64_t uploading_bytes = 0;  // See BeginUpload.
    absl::Time modified;                // Valid if `dirty`.
    absl::Time unsent_since;            // Likewise. The time of the oldest unsent change.
    absl::Time attempted_at;    // The end of the last upload, or else the first change since then.
    absl::Time used_at;         // The last open, close or change.
    absl::Status upload_error;  // Why the last upload failed.
    int failures = 0;           // How many have failed in a row.
    // Those of them that relied on parts or copies, and failed although the origin could be
    // reached.
    int multipart_failures = 0;
  };

  StagedFile(const Staging& staging, Clock& clock, Inode inode, StagedFileRecord record);

  Inode inode() const { return inode_; }
  WriterProcesses& writer_processes() { return writer_processes_; }
  std::atomic<std::uint64_t>& cached_end() { return cached_end_; }  // See KernelPages.
  State GetState() const;

  // ---- Opening and closing

  // Requires the path lock. `access` is what the index has now.
  absl::Status Open(Handle handle, const origin::Caller& caller,
                    const std::optional<origin::Access>& access);
  // Closes every handle if `handle` is nullopt.
  void Close(std::optional<Handle> handle);

  // Returns true if the old file must stay, in which case Obstacle::kWriterKilled is set until the
  // next write or Resume.
  bool NoteWriterKilled();
  void Resume();

  // The hold keeps listings from changing the file's entry in the index. It is released once the
  // file is no longer in use.
  void SetHold(index::PathHolds::Hold hold);

  // ---- Contents

  // These require the path lock. To fill a staged file, write the file's current contents to the
  // descriptor from BeginFill, and then call one of the others.
  absl::StatusOr<Fd> BeginFill() const { return staging_.OpenData(inode_, kNewFile); }
  absl::Status EndFill(std::uint64_t size);
  absl::Status EndFillAsNewFile(std::uint64_t size);  // The origin does not have those contents.
  // Leaves the old contents at the origin. If they are gone, only appending is possible.
  absl::Status EndFillWithHole(bool are_gone);
  // Calls `copy` to write the base's bytes to each of `holes`, which then are no holes any more.
  absl::Status FillHoles(const Holes& holes,
                         const std::function<absl::Status(ByteRange, const Fd& data)>& copy);

  // Returns false, and writes nothing, if the file or a hole has to be filled first, or if the
  // range is being uploaded. A caller that holds the path lock can rule out both.
  absl::StatusOr<bool> Write(std::uint64_t offset, std::span<const char> bytes,
                             bool has_append_flag);

  // Until the next call, a write to this range stores these bytes, whatever it was given.
  void Protect(std::uint64_t offset, std::string_view bytes);

  // These require the path lock. The file must be filled, except to truncate it to nothing.
  absl::Status Truncate(std::uint64_t size, Handle handle);
  absl::Status SetModified(absl::Time modified);
  absl::Status SetAccess(const origin::Access& access);

  struct BytesRead {
    std::size_t count = 0;  // It is short at the end of the file.
    Holes holes;            // These bytes of the file have to be read from the base instead.
  };
  // Returns nothing if the file is not filled or has been discarded.
  absl::StatusOr<std::optional<BytesRead>> Read(std::uint64_t offset, std::span<char> out) const;

  // A value that differs after any write to the range, and perhaps after one near it.
  std::uint64_t LastChange(ByteRange range) const;

  // The ranges that an upload of `size` bytes can copy from the base, as origin::Upload::unchanged.
  // Returns none if the origin cannot copy them, or if they are too small to be worth the requests.
  std::vector<ByteRange> RangesToCopy(std::uint64_t size,
                                      const origin::WriteFeatures& features) const;

  // ---- The name. These require the path lock.

  // This node has renamed the file, or changed its attributes. If it is based on `old_version`, it
  // is now based on `now`.
  absl::Status Move(const std::string& path);
  absl::Status SetBaseVersion(const std::string& old_version, const std::string& now);
  void MarkUnlinked();
  void Discard();

  // ---- Uploading. These require the path lock.

  // Until EndUpload, only bytes beyond the size in the returned state can change.
  State BeginUpload();
  void EndUpload();
  absl::StatusOr<Fd> OpenForReading() const { return staging_.OpenData(inode_, O_RDONLY); }

  // `changes` is that of the state that is being uploaded. An empty token clears the commit.
  absl::Status SaveCommit(PendingCommit commit, std::uint64_t changes);
  // The pending commit has taken effect, as `version`. `acknowledged` means that its writer is
  // about to be told so.
  absl::Status ConfirmCommit(const std::string& version, bool acknowledged);
  // What follows `sent_size` is to be appended to this object instead.
  absl::Status Rebase(const origin::Object& base);
  // Its writer is about to be told that the origin has everything, with no further upload.
  absl::Status Acknowledge();
  absl::Status SetObstacle(Obstacle obstacle);
  void SetMultipartFailures(int count);
  void NoteUploadResult(const absl::Status& status);

 private:
  static constexpr int kNewFile = O_WRONLY | O_CREAT | O_TRUNC;

  // Changes the state only if the changed record can be saved.
  absl::Status Edit(const std::function<void(StagedFileRecord&)>& edit)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status MarkChanged(ChangeKind kind, ByteRange range = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CutHolesAtEnd() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteUse() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Staging& staging_;
  Clock& clock_;
  const Inode inode_;
  WriterProcesses writer_processes_;
  std::atomic<std::uint64_t> cached_end_ = UINT64_MAX;

  mutable Mutex mutex_;
  State state_ ABSL_GUARDED_BY(mutex_);
  // These three are not saved, so a restarted server knows only of holes that they are unchanged.
  ChangeMap changed_ ABSL_GUARDED_BY(mutex_);
  // The value of `changes` at which the file had the bytes of its base, and of its pending commit.
  std::optional<std::uint64_t> base_changes_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::uint64_t> commit_changes_ ABSL_GUARDED_BY(mutex_);
  std::uint64_t protected_offset_ ABSL_GUARDED_BY(mutex_) = 0;
  std::string protected_bytes_ ABSL_GUARDED_BY(mutex_);
  bool discarded_ ABSL_GUARDED_BY(mutex_) = false;
  index::PathHolds::Hold hold_ ABSL_GUARDED_BY(mutex_);
};

// Whether the file is closed but still has changes to upload, because the origin rejected them or
// they came through a memory mapping. No other copy of those changes exists, so such a file is
// synced to disk to survive a power failure.
inline bool IsClosedAndDirty(const StagedFileRecord& record) {
  return record.handles.empty() && record.IsUnsent();
}

}  // namespace warmset::writing
