#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "cache/write/warmer.h"
#include "cache/write/write_context.h"

namespace warmset::writing {

// The bytes of a writable volume's files: into drafts, and from there to the origin. Safe to call
// from many threads. All but TryWrite, Read and Close may wait for the origin.
class Files {
 public:
  Files(WriteContext& context, Warmer& warmer) : context_(context), warmer_(warmer) {}

  void SetQuota(std::optional<std::uint64_t> bytes) { quota_bytes_ = bytes.value_or(UINT64_MAX); }

  // Makes a file that only this node has, and opens it.
  absl::StatusOr<Attributes> Create(const DirEntry& spot, std::uint32_t mode, bool exclusive,
                                    Handle handle, const Attempt& attempt);

  // For writing. ESTALE if the origin has a newer one, which the kernel then looks up and opens.
  absl::Status Open(Inode file, bool truncate, Handle handle, const Attempt& attempt);
  void Close(Inode file, Handle handle);

  // See Authors. A change is noted before it is answered.
  void NoteAuthor(Inode file, pid_t thread);
  bool IsAuthor(Inode file, pid_t thread);

  // False if it would have to wait; then call Write.
  absl::StatusOr<bool> TryWrite(Inode file, std::uint64_t offset, std::span<const char> bytes);
  absl::Status Write(Inode file, std::uint64_t offset, std::span<const char> bytes,
                     const std::stop_token& stop);

  // It must be open.
  absl::Status Truncate(Inode file, std::uint64_t size, const std::stop_token& stop);

  // Like Volume::Read, if the file is staged. False, with `done` not called, if it is not.
  bool Read(Inode file, std::uint64_t offset, std::size_t size, const volume::Volume::OnRead& done);

  // OK once the origin has all that was written before the call. For a caller who has the file open
  // for writing, it is an error that nothing is staged.
  absl::Status Sync(Inode file, bool opened, const std::stop_token& stop);
  absl::Status SyncLocked(Inode file, const std::stop_token& stop);

  // Removes what an upload has left at the origin. Its path must be locked.
  void CleanUp(Intent intent, const std::stop_token& stop);

  // What can still be written, by the disk and by the quota.
  std::uint64_t FreeBytes();
  std::uint64_t uploaded_bytes() const { return uploaded_bytes_; }

 private:
  absl::Status OpenLocked(const index::File& file, bool truncate, Handle handle,
                          const Attempt& attempt);
  absl::StatusOr<std::shared_ptr<StagedFile>> Require(Inode file) const;
  absl::Status Fill(StagedFile& draft, std::uint64_t max_bytes, const std::stop_token& stop);
  absl::Status CheckGrowth(const StagedFile& draft, std::uint64_t size);
  absl::Status AwaitRoom(std::uint64_t bytes, const std::stop_token& stop);
  std::uint64_t QuotaLeft();
  absl::Status Send(const StagedFile& draft, const StagedFile::State& state,
                    const std::stop_token& stop);

  WriteContext& context_;
  Warmer& warmer_;
  std::atomic<std::uint64_t> quota_bytes_ = UINT64_MAX;
  std::atomic<std::uint64_t> uploaded_bytes_ = 0;
};

// The owner and mode of something new in `directory`, as Linux would have them.
origin::Access AccessOfNew(const Attributes& directory, const origin::Caller& caller,
                           std::uint32_t mode, bool is_directory);

}  // namespace warmset::writing
