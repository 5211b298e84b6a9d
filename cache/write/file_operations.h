#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "cache/write/change_locks.h"
#include "cache/write/file_contents.h"
#include "cache/write/quota.h"
#include "cache/write/uploader.h"

namespace warmset::writing {

struct OpenFlags {
  bool truncate = false;
  bool append = false;
  bool exclusive = false;
};

// Opens, reads and writes the files of a writable volume. Writes go to staged files. Safe to call
// from many threads. A call that takes a stop token or an Attempt may block on the origin.
class FileOperations {
 public:
  struct Dependencies {
    volume::Volume& volume;
    const OriginClient& origin;
    const VolumeIndex& index;
    const Staging& staging;
    StagedFiles& staged_files;
    ChangeLocks& locks;
    const Quota& quota;
    StreamingUploads& streams;
    Uploader& uploader;
  };

  explicit FileOperations(const Dependencies& dependencies);

  // Creates and opens a file. The file exists only on this node until its first upload.
  absl::StatusOr<Attributes> Create(const DirEntry& dir_entry, std::uint32_t mode, OpenFlags flags,
                                    Handle handle, const Attempt& attempt);

  // Opens a file for writing. Fails with ESTALE if the origin has a newer version; the kernel then
  // looks the name up again and opens that version. `just_looked_up` means that the origin was
  // asked during this open(2).
  absl::Status Open(Inode file, OpenFlags flags, bool just_looked_up, Handle handle,
                    const Attempt& attempt);

  // Uploads a copy of `file` under a name that must be free at the origin.
  absl::StatusOr<Attributes> Link(Inode file, const DirEntry& dir_entry, Handle handle,
                                  const Attempt& attempt);

  // Call it when a repeated Create, Open or Link has failed. An earlier server may have opened
  // `handle`, which the kernel will never close.
  void AbandonHandle(Handle handle);

  // See WriterProcesses. Add the process before replying to its request.
  void AddWriterProcess(Inode file, pid_t thread);

  // What a close(2) of a descriptor that is open for writing has to do.
  enum class CloseAction {
    kNothing,
    kUpload,           // For a waiting writer.
    kUploadForKilled,  // The writer is gone, so the upload must not replace anybody's file.
    kRestoreOldFile,   // Call RestoreOldFile.
  };
  CloseAction ActionOnClose(Inode file, pid_t thread);
  absl::Status RestoreOldFile(Inode file, const std::stop_token& stop);

  // Returns false if the write would have to block; call Write in that case.
  absl::StatusOr<bool> TryWrite(Inode file, std::uint64_t offset, std::span<const char> bytes,
                                bool append);
  absl::Status Write(Inode file, std::uint64_t offset, std::span<const char> bytes, bool append,
                     const std::stop_token& stop);

  // The file must be open for writing, as `handle`.
  absl::Status Truncate(Inode file, std::uint64_t size, Handle handle, const std::stop_token& stop);
  // truncate(2) has no descriptor whose close would start the upload, so this uploads the file.
  absl::Status TruncateByName(Inode file, std::uint64_t size, bool just_looked_up, Handle handle,
                              const Attempt& attempt);

  FileContents& contents() { return contents_; }

 private:
  absl::Status CheckWritable(const std::string& path, const Attempt& attempt) const;
  absl::StatusOr<index::File> AddLocalFile(const DirEntry& dir_entry, const std::string& path,
                                           const origin::Access& access, const Attempt& attempt);
  void RemoveLocalFile(const index::File& file);
  void DropEarlierCreation(const std::string& path, Handle handle);
  absl::StatusOr<std::shared_ptr<StagedFile>> Stage(const index::File& file, bool exclusive,
                                                    Handle handle, const origin::Caller& caller);
  absl::Status OpenLocked(const index::File& file, OpenFlags flags, Handle handle,
                          const origin::Caller& caller);
  absl::Status CopyAndUpload(const Attributes& source, StagedFile& copy,
                             const std::stop_token& stop);
  // Like StagedFile::Write.
  absl::StatusOr<bool> WriteStaged(const std::shared_ptr<StagedFile>& staged, std::uint64_t offset,
                                   std::span<const char> bytes, bool append);

  volume::Volume& volume_;
  const OriginClient& origin_;
  const VolumeIndex& index_;
  const Staging& staging_;
  StagedFiles& staged_files_;
  ChangeLocks& locks_;
  const Quota& quota_;
  StreamingUploads& streams_;
  Uploader& uploader_;
  FileContents contents_;
};

// The error for a descriptor whose staged file is missing.
absl::Status LostStagedFileError(Inode file);

// The error for an inode that has lost its name to another version. The kernel looks it up again.
absl::Status ReplacedError(const index::File& file);

// The owner and mode of a new file or directory in `directory`, following the rules of Linux.
origin::Access AccessForNewEntry(const Attributes& directory, const origin::Caller& caller,
                                 std::uint32_t mode, bool is_directory);

}  // namespace warmset::writing
