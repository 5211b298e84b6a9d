#include "cache/store/file_system.h"

#include <sys/stat.h>
#include <sys/uio.h>

#include <vector>

#include "base/files.h"

namespace warmset::store {
namespace {

// Some file systems accept O_DIRECT and then fail the I/O with EINVAL, for example if their sectors
// are larger than kPageBytes. Clears the flag, and returns true if the caller should retry.
bool FallBackToPageCache(int fd) {
  if (errno != EINVAL) return false;
  const int flags = fcntl(fd, F_GETFL);
  errno = EINVAL;
  return (flags & O_DIRECT) != 0 && fcntl(fd, F_SETFL, flags & ~O_DIRECT) == 0;
}

class RealFileSystem : public FileSystem {
 public:
  absl::StatusOr<Fd> Open(const std::string& path, Access access) override {
    const int flags = access == Access::kRead ? O_RDONLY : O_WRONLY;
    ASSIGN_OR_RETURN(Fd file, OpenFile(path, access == Access::kCreate ? flags | O_CREAT : flags));
    // Both flags are optional, and either may be unsupported or not permitted.
    if (fcntl(file.get(), F_SETFL, O_DIRECT | O_NOATIME) != 0) fcntl(file.get(), F_SETFL, O_DIRECT);
    return file;
  }

  absl::Status Read(int fd, std::uint64_t offset, std::span<char> out) override {
    while (!out.empty()) {
      const ssize_t count = pread(fd, out.data(), out.size(), static_cast<off_t>(offset));
      if (count < 0 && (errno == EINTR || FallBackToPageCache(fd))) continue;
      if (count < 0) return ErrnoError("read");
      if (count == 0) return Error(Code::kOutOfRange, "the file ends before byte {}", offset);
      out = out.subspan(count);
      offset += count;
    }
    return absl::OkStatus();
  }

  absl::Status Write(int fd, std::uint64_t offset, std::span<const char> bytes) override {
    const int reserved = TEMP_FAILURE_RETRY(
        fallocate(fd, 0, static_cast<off_t>(offset), static_cast<off_t>(bytes.size())));
    if (reserved != 0 && errno != EOPNOTSUPP) return ErrnoError("reserve space");
    while (!bytes.empty()) {
      const ssize_t count = pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (count < 0 && (errno == EINTR || FallBackToPageCache(fd))) continue;
      if (count < 0) return ErrnoError("write");
      bytes = bytes.subspan(count);
      offset += count;
    }
    return absl::OkStatus();
  }

  absl::Status WritePieces(int fd, std::uint64_t offset,
                           std::span<const std::span<const char>> pieces) override {
    std::vector<iovec> vectors;
    off_t size = 0;
    for (const std::span<const char> piece : pieces) {
      vectors.push_back({const_cast<char*>(piece.data()), piece.size()});
      size += std::ssize(piece);
    }
    const auto at = static_cast<off_t>(offset);
    const bool whole = fallocate(fd, 0, at, size) == 0 &&
                       pwritev(fd, vectors.data(), static_cast<int>(vectors.size()), at) == size;
    // Write knows which errors can be worked around.
    return whole ? absl::OkStatus() : FileSystem::WritePieces(fd, offset, pieces);
  }

  absl::Status Sync(int fd) override {
    return fdatasync(fd) == 0 ? absl::OkStatus() : ErrnoError("sync");
  }

  absl::Status SyncDirectory(const std::string& path) override {
    ASSIGN_OR_RETURN(const Fd directory, OpenFile(path, O_RDONLY | O_DIRECTORY));
    return fsync(directory.get()) == 0 ? absl::OkStatus() : ErrnoError("sync {}", path);
  }

  absl::StatusOr<std::uint64_t> Size(const std::string& path) override {
    struct stat file{};
    if (stat(path.c_str(), &file) != 0) return ErrnoError("find the size of {}", path);
    return file.st_size;
  }

  absl::Status Truncate(const std::string& path, std::uint64_t size) override {
    if (truncate(path.c_str(), static_cast<off_t>(size)) == 0) return absl::OkStatus();
    return ErrnoError("truncate {}", path);
  }

  absl::Status Remove(const std::string& path) override {
    Truncate(path, 0).IgnoreError();
    if (unlink(path.c_str()) == 0 || errno == ENOENT) return absl::OkStatus();
    return ErrnoError("remove {}", path);
  }

  absl::StatusOr<DiskSpace> SpaceOf(const std::string& path) override {
    return DiskSpace::Of(path);
  }
};

}  // namespace

absl::Status FileSystem::WritePieces(int fd, std::uint64_t offset,
                                     std::span<const std::span<const char>> pieces) {
  for (const std::span<const char> piece : pieces) {
    RETURN_IF_ERROR(Write(fd, offset, piece));
    offset += piece.size();
  }
  return absl::OkStatus();
}

FileSystem& FileSystem::Real() {
  // Never freed: a thread may be stuck in it at exit.
  static auto* const files = new RealFileSystem;
  return *files;
}

}  // namespace warmset::store
