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

// One file, from when it is opened for writing until the origin and the cache have it. All that a
// successor needs is saved before the call that changes it returns. Safe to call from many threads,
// but those calls that say so need the file's path locked.
class StagedFile {
 public:
  // How it stands at one instant.
  struct State : StagedFileRecord {
    std::uint64_t size = 0;       // If it is filled.
    std::uint64_t changes = 0;    // Rises before each write.
    absl::Time modified;          // If it is dirty.
    absl::Time dirty_since;       // Or since the last attempt to send it began.
    absl::Time used_at;           // When it was last opened, closed or changed.
    absl::Status fault;           // Why that attempt failed.
    std::uint64_t sent_size = 0;  // That which the index has.
  };

  StagedFile(const Staging& staging, Inode inode, StagedFileRecord record, std::uint64_t sent_size);

  Inode inode() const { return inode_; }
  Authors& authors() { return authors_; }
  State Look() const;

  absl::Status Open(Handle handle, const origin::Caller& caller);  // Locked.
  void Close(std::optional<Handle> handle);                        // Nothing for all of them.

  // Keeps the index's name for it from following the origin, while it is open or dirty.
  void SetHold(index::PathHolds::Hold hold);

  // Locked. To fill a draft, write what the file has now to the first, and then call the second.
  absl::StatusOr<Fd> BeginFill() const { return staging_.OpenData(inode_, kNewFile); }
  absl::Status EndFill(std::uint64_t size);

  // False, with nothing done, if it is not filled or those bytes are being sent. Neither is so
  // while its path is locked, once it has been filled.
  absl::StatusOr<bool> Write(std::uint64_t offset, std::span<const char> bytes);

  // Locked. It must be filled, unless `size` is 0.
  absl::Status Truncate(std::uint64_t size);
  absl::Status Date(absl::Time modified);
  absl::Status MarkStyled();
  void MarkUnlinked();

  // As many bytes as there are; nothing if it is not filled, or has been discarded.
  absl::StatusOr<std::optional<std::size_t>> Read(std::uint64_t offset, std::span<char> out) const;

  // Locked, from the one to the other. In between, only what lies past the state's size can change.
  State BeginSending();
  void EndSending(const State& sent, const absl::Status& outcome);
  absl::StatusOr<Fd> OpenToSend() const { return staging_.OpenData(inode_, O_RDONLY); }

  void Discard();  // Locked.

 private:
  static constexpr int kNewFile = O_WRONLY | O_CREAT | O_TRUNC;

  absl::Status Save(const StagedFileRecord& next) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Soil() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Rest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Staging& staging_;
  const Inode inode_;
  Authors authors_;

  mutable Mutex mutex_;
  State state_ ABSL_GUARDED_BY(mutex_);
  std::uint64_t sending_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool discarded_ ABSL_GUARDED_BY(mutex_) = false;
  index::PathHolds::Hold hold_ ABSL_GUARDED_BY(mutex_);
};

// Closed, with changes that the origin refused or that came through a mapping. Nobody else has
// them, so such a draft is made to outlast a power cut.
inline bool IsStranded(const StagedFileRecord& record) {
  return record.handles.empty() && record.dirty && !record.unlinked;
}

}  // namespace warmset::writing
