#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "cache/write/cache_writer.h"
#include "cache/write/write_context.h"

namespace warmset::writing {

// Operations on file contents in a writable volume. Writes go to staged files, which are then
// uploaded to the origin. Safe to call from many threads. A call that takes a stop token or
// an Attempt may block on the origin.
class FileOperations {
 public:
  FileOperations(WriteContext& context, CacheWriter& cache_writer)
      : context_(context), cache_writer_(cache_writer) {}

  void SetQuota(std::optional<std::uint64_t> bytes) { quota_bytes_ = bytes.value_or(UINT64_MAX); }

  // Creates and opens a file. The file exists only on this node until its first upload.
  absl::StatusOr<Attributes> Create(const DirEntry& dir_entry, std::uint32_t mode, bool exclusive,
                                    Handle handle, const Attempt& attempt);

  // Opens a file for writing. Fails with ESTALE if the origin has a newer version; the kernel then
  // looks the name up again and opens that version.
  absl::Status Open(Inode file, bool truncate, Handle handle, const Attempt& attempt);
  void Close(Inode file, Handle handle);

  // See WriterProcesses. Add the process before replying to its request.
  void AddWriterProcess(Inode file, pid_t thread);
  bool IsWriterProcess(Inode file, pid_t thread);

  // Returns false if the write would have to block; call Write in that case.
  absl::StatusOr<bool> TryWrite(Inode file, std::uint64_t offset, std::span<const char> bytes);
  absl::Status Write(Inode file, std::uint64_t offset, std::span<const char> bytes,
                     const std::stop_token& stop);

  // The file must be open for writing.
  absl::Status Truncate(Inode file, std::uint64_t size, const std::stop_token& stop);

  // Like Volume::Read, for a staged file. Returns false, without calling `done`, if the file's
  // contents are not staged.
  bool Read(Inode file, std::uint64_t offset, std::size_t size, const volume::Volume::OnRead& done);

  // Returns OK once the origin has everything that was written before the call. `opened` means that
  // the caller has the file open for writing, in which case a missing staged file is an error.
  absl::Status Sync(Inode file, bool opened, const std::stop_token& stop);
  // Like Sync, for a caller that has locked the file's path.
  absl::Status SyncLocked(Inode file, const std::stop_token& stop);

  // Removes what a failed upload left at the origin. The intent's path must be locked.
  void CleanUp(Intent intent, const std::stop_token& stop);

  // The number of bytes that can still be written, limited by both the disk and the quota.
  std::uint64_t FreeBytes();
  std::uint64_t uploaded_bytes() const { return uploaded_bytes_; }

 private:
  absl::Status OpenLocked(const index::File& file, bool truncate, Handle handle,
                          const Attempt& attempt);
  absl::StatusOr<std::shared_ptr<StagedFile>> RequireStaged(Inode file) const;
  // Copies up to `max_bytes` of the existing contents into `staged`, unless it already has them.
  absl::Status Fill(StagedFile& staged, std::uint64_t max_bytes, const std::stop_token& stop);
  absl::Status CheckGrowth(const StagedFile& staged, std::uint64_t size);
  absl::Status WaitForSpace(std::uint64_t bytes, const std::stop_token& stop);
  std::uint64_t QuotaLeft();
  absl::Status Upload(const StagedFile& staged, const StagedFile::State& state,
                      const std::stop_token& stop);

  WriteContext& context_;
  CacheWriter& cache_writer_;
  std::atomic<std::uint64_t> quota_bytes_ = UINT64_MAX;
  std::atomic<std::uint64_t> uploaded_bytes_ = 0;
};

// The owner and mode of a new file or directory in `directory`, following the rules of Linux.
origin::Access AccessForNewEntry(const Attributes& directory, const origin::Caller& caller,
                                 std::uint32_t mode, bool is_directory);

}  // namespace warmset::writing
