#pragma once

// Whole-file and directory operations whose errors name the path.

#include <fcntl.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/fd.h"
#include "base/status.h"

namespace warmset {

// open(2), always with O_CLOEXEC.
absl::StatusOr<Fd> OpenFile(const std::string& path, int flags, mode_t mode = 0600);

// OutOfRange if the file holds more than `max_bytes`.
absl::StatusOr<std::string> ReadFile(const std::string& path, std::size_t max_bytes = 64 << 20);

// Replaces the file atomically and durably: after a power loss it has either the old contents or
// the new.
absl::Status ReplaceFile(const std::string& path, std::string_view bytes, mode_t mode = 0600);
// The same, for contents that `write` produces in pieces. If it fails, the old file stays.
absl::Status ReplaceFile(const std::string& path, absl::FunctionRef<absl::Status(const Fd&)> write,
                         mode_t mode = 0600);

absl::Status WriteAll(int fd, std::string_view bytes);

// Repeat pwrite(2) or pread(2) until all bytes are transferred. ReadAt returns OutOfRange if the
// file ends first.
absl::Status WriteAt(int fd, std::uint64_t offset, std::span<const char> bytes);
absl::Status ReadAt(int fd, std::uint64_t offset, std::span<char> out);

// Like `mkdir -p`, with `mode` for the directories that it makes.
absl::Status MakeDirectories(const std::string& path, mode_t mode = 0700);

// The names in a directory, sorted.
absl::StatusOr<std::vector<std::string>> ListDirectory(const std::string& path);

// The disk space used by a directory's entries, without recursing; 0 if it cannot be read.
std::uint64_t AllocatedBytes(const std::string& directory);

// Like `rm -rf`.
absl::Status RemoveTree(const std::string& path);

// Takes the file's exclusive lock, which lasts until the last copy of the descriptor is closed.
//   Unavailable: the lock is already held.
absl::StatusOr<Fd> TryLockFile(const std::string& path);

}  // namespace warmset
