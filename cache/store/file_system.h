#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/disk_space.h"
#include "base/fd.h"
#include "base/status.h"

namespace warmset::store {

// The system calls that the store makes on its data files, injected so that tests can make them
// fail. Buffers, offsets and sizes are multiples of kPageBytes. Safe to call from many threads.
//   NotFound: there is no such file.
//   ResourceExhausted: the disk is full.
class FileSystem {
 public:
  enum class Access { kRead, kWrite, kCreate };

  // Bypasses the page cache (O_DIRECT) if the file system allows it.
  static FileSystem& Real();

  virtual ~FileSystem() = default;

  virtual absl::StatusOr<Fd> Open(const std::string& path, Access access) = 0;

  // Fills all of `out`.  OutOfRange: the file ends too soon.
  virtual absl::Status Read(int fd, std::uint64_t offset, std::span<char> out) = 0;

  // Reserves the space, then writes.
  virtual absl::Status Write(int fd, std::uint64_t offset, std::span<const char> bytes) = 0;

  // Writes the pieces one after another, in one call if it can.
  virtual absl::Status WritePieces(int fd, std::uint64_t offset,
                                   std::span<const std::span<const char>> pieces);
  virtual absl::Status Sync(int fd) = 0;
  virtual absl::Status SyncDirectory(const std::string& path) = 0;

  virtual absl::StatusOr<std::uint64_t> Size(const std::string& path) = 0;
  virtual absl::Status Truncate(const std::string& path, std::uint64_t size) = 0;

  // Frees the space at once, even if the file is open. OK if it is not there.
  virtual absl::Status Remove(const std::string& path) = 0;

  virtual absl::StatusOr<DiskSpace> SpaceOf(const std::string& path) = 0;
};

}  // namespace warmset::store
