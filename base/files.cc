#include "base/files.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/cleanup/cleanup.h"

namespace warmset {

absl::StatusOr<Fd> OpenFile(const std::string& path, int flags, mode_t mode) {
  Fd fd(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd.valid()) return ErrnoError("open {}", path);
  return fd;
}

absl::StatusOr<std::string> ReadFile(const std::string& path, std::size_t max_bytes) {
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_RDONLY));
  std::string bytes;
  std::array<char, 16384> buffer;
  while (bytes.size() <= max_bytes) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), buffer.data(), buffer.size()));
    if (count < 0) return ErrnoError("read {}", path);
    if (count == 0) return bytes;
    bytes.append(buffer.data(), count);
  }
  return Error(Code::kOutOfRange, "{} is larger than the limit of {} bytes", path, max_bytes);
}

absl::Status ReplaceFile(const std::string& path, std::string_view bytes, mode_t mode) {
  const auto write = [&](const Fd& file) {
    return Annotate(WriteAll(file.get(), bytes), "{}", path);
  };
  return ReplaceFile(path, write, mode);
}

absl::Status ReplaceFile(const std::string& path, absl::FunctionRef<absl::Status(const Fd&)> write,
                         mode_t mode) {
  const std::string temp_path = path + ".new";
  ASSIGN_OR_RETURN(const Fd file, OpenFile(temp_path, O_WRONLY | O_CREAT | O_TRUNC, mode));
  absl::Cleanup remove_temporary = [&] { unlink(temp_path.c_str()); };
  RETURN_IF_ERROR(write(file));
  if (fsync(file.get()) != 0) return ErrnoError("sync {}", temp_path);
  if (rename(temp_path.c_str(), path.c_str()) != 0) return ErrnoError("replace {}", path);
  std::move(remove_temporary).Cancel();

  const std::string parent = std::filesystem::absolute(path).parent_path();
  ASSIGN_OR_RETURN(const Fd directory, OpenFile(parent, O_RDONLY | O_DIRECTORY));
  return fsync(directory.get()) == 0 ? absl::OkStatus() : ErrnoError("sync {}", parent);
}

absl::Status WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (count < 0) return ErrnoError("write");
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status WriteAt(int fd, std::uint64_t offset, std::span<const char> bytes) {
  while (!bytes.empty()) {
    const ssize_t size = pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (size < 0 && errno == EINTR) continue;
    if (size < 0) return ErrnoError("write");
    bytes = bytes.subspan(size);
    offset += size;
  }
  return absl::OkStatus();
}

absl::Status ReadAt(int fd, std::uint64_t offset, std::span<char> out) {
  while (!out.empty()) {
    const ssize_t size = pread(fd, out.data(), out.size(), static_cast<off_t>(offset));
    if (size < 0 && errno == EINTR) continue;
    if (size < 0) return ErrnoError("read");
    if (size == 0) return Error(Code::kOutOfRange, "the file ends at byte {}", offset);
    out = out.subspan(size);
    offset += size;
  }
  return absl::OkStatus();
}

absl::Status MakeDirectories(const std::string& path, mode_t mode) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string directory = path.substr(0, end);
    if (mkdir(directory.c_str(), mode) != 0 && errno != EEXIST) {
      return ErrnoError("create the directory {}", directory);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ListDirectory(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + path);
  std::ranges::sort(names);
  return names;
}

std::uint64_t AllocatedBytes(const std::string& directory) {
  std::uint64_t bytes = 0;
  for (const std::string& name : ListDirectory(directory).value_or(std::vector<std::string>())) {
    struct stat file{};
    if (lstat(fmt::format("{}/{}", directory, name).c_str(), &file) == 0)
      bytes += file.st_blocks * 512;
  }
  return bytes;
}

absl::Status RemoveTree(const std::string& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  return error ? absl::ErrnoToStatus(error.value(), "cannot remove " + path) : absl::OkStatus();
}

absl::StatusOr<Fd> TryLockFile(const std::string& path) {
  ASSIGN_OR_RETURN(Fd file, OpenFile(path, O_RDONLY | O_CREAT));
  if (flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  if (errno != EWOULDBLOCK) return ErrnoError("lock {}", path);
  return Error(Code::kUnavailable, "{} is locked by another process", path);
}

}  // namespace warmset
