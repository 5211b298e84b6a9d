#pragma once

#include <cstdint>
#include <stop_token>

#include "cache/write/staged_files.h"
#include "cache/write/uploader.h"

namespace warmset::writing {

// A file's bytes are in its staged file, in its base, or partly in each. This class reads them, and
// copies into a staged file what a change needs of the base. Safe to call from many threads.
class FileContents {
 public:
  FileContents(volume::Volume& volume, const OriginClient& origin, const Staging& staging,
               const StagedFiles& staged_files, Uploader& uploader)
      : volume_(volume),
        origin_(origin),
        staging_(staging),
        staged_files_(staged_files),
        uploader_(uploader) {}

  // Like Volume::Read.
  void Read(Inode file, std::uint64_t offset, std::size_t size, volume::Volume::OnRead done);
  // Writes the first `size` bytes of `file` to `data`.
  absl::Status Copy(Inode file, std::uint64_t size, const Fd& data, const std::stop_token& stop);

  // These require the path lock. FillForChange prepares for a write to `range`, or for a truncation
  // to `max_bytes`.
  absl::Status FillForChange(StagedFile& staged, ByteRange range, std::uint64_t max_bytes,
                             const std::stop_token& stop);
  absl::Status FillForAppend(StagedFile& staged, const std::stop_token& stop);

 private:
  // Writes a range of `file` to the same place in `data`. See AwaitRead for `from`.
  absl::Status CopyFrom(auto& from, Inode file, ByteRange range, const Fd& data,
                        const std::stop_token& stop);
  // Copies up to `max_bytes` of the base into `staged`, which is not filled.
  absl::Status Fill(StagedFile& staged, std::uint64_t max_bytes, const std::stop_token& stop);

  volume::Volume& volume_;
  const OriginClient& origin_;
  const Staging& staging_;
  const StagedFiles& staged_files_;
  Uploader& uploader_;
};

}  // namespace warmset::writing
