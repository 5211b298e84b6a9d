#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "cache/store/file_system.h"

namespace warmset::store {

// The real file system, with faults that a test turns on and off. Safe to call from many threads.
// The map does not go through a FileSystem, and so meets none of them.
class FaultyFileSystem : public FileSystem {
 public:
  enum class Calls { kAll, kReads, kWrites };

  // That share of the calls, chosen by a seeded generator, fails with EIO. Zero ends it.
  void Fail(double share, Calls calls = Calls::kAll);

  // Reads of this byte of the file at `path` fail with EIO, as at a bad sector.
  void Spoil(const std::string& path, std::uint64_t offset);

  // The next `count` such calls wait until Release, which must come before the store is closed.
  void Stall(Calls calls = Calls::kAll, std::uint64_t count = UINT64_MAX);
  void Release();
  int stalled() const;  // Calls that are waiting now.

  // Each call first takes this long.
  void Slow(absl::Duration delay);

  // The disk has this much free from now on, less what the store then writes and plus what it
  // frees. Writing more gives ENOSPC. Pass nothing to go back to the real figure.
  void SetFreeBytes(std::optional<std::uint64_t> bytes);

  absl::StatusOr<Fd> Open(const std::string& path, Access access) override;
  absl::Status Read(int fd, std::uint64_t offset, std::span<char> out) override;
  absl::Status Write(int fd, std::uint64_t offset, std::span<const char> bytes) override;
  absl::Status Sync(int fd) override;
  absl::Status SyncDirectory(const std::string& path) override;
  absl::StatusOr<std::uint64_t> Size(const std::string& path) override;
  absl::Status Truncate(const std::string& path, std::uint64_t size) override;
  absl::Status Remove(const std::string& path) override;
  absl::StatusOr<std::uint64_t> FreeBytes(const std::string& path) override;

 private:
  absl::Status Meet(Calls kind);
  bool IsSpoiled(int fd, std::uint64_t offset, std::size_t size) const;
  void Refund(const std::string& path, std::uint64_t kept_bytes);

  FileSystem& real_ = FileSystem::Real();
  mutable Mutex mutex_;
  CondVar released_;
  std::mt19937_64 random_ ABSL_GUARDED_BY(mutex_);
  double failing_share_ ABSL_GUARDED_BY(mutex_) = 0;
  Calls failing_ ABSL_GUARDED_BY(mutex_) = Calls::kAll;
  std::vector<std::pair<std::string, std::uint64_t>> spoiled_ ABSL_GUARDED_BY(mutex_);
  Calls stalling_ ABSL_GUARDED_BY(mutex_) = Calls::kAll;
  std::uint64_t stalls_left_ ABSL_GUARDED_BY(mutex_) = 0;
  std::uint64_t releases_ ABSL_GUARDED_BY(mutex_) = 0;
  int stalled_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Duration delay_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::uint64_t> free_bytes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::store
