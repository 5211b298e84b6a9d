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
// The block map does not use a FileSystem, so the faults do not affect it.
class FaultyFileSystem : public FileSystem {
 public:
  enum class Calls { kAll, kReads, kWrites };

  // Fails the fraction `rate` of the calls with EIO, chosen by a seeded generator. Zero disables
  // it.
  void Fail(double rate, Calls calls = Calls::kAll);

  // Reads that include this byte of the file at `path` fail with EIO.
  void AddBadSector(const std::string& path, std::uint64_t offset);

  // Blocks the next `count` matching calls until Release. Call Release before closing the store.
  void Stall(Calls calls = Calls::kAll, std::uint64_t count = UINT64_MAX);
  void Release();
  int stalled() const;  // Calls that are waiting now.

  // Adds this latency to each call.
  void Slow(absl::Duration delay);

  // Simulates this much free space, which then shrinks and grows as the store writes and frees.
  // Writing more gives ENOSPC. Pass nullopt to use the real free space again.
  void SetFreeBytes(std::optional<std::uint64_t> bytes);

  absl::StatusOr<Fd> Open(const std::string& path, Access access) override;
  absl::Status Read(int fd, std::uint64_t offset, std::span<char> out) override;
  absl::Status Write(int fd, std::uint64_t offset, std::span<const char> bytes) override;
  absl::Status Sync(int fd) override;
  absl::Status SyncDirectory(const std::string& path) override;
  absl::StatusOr<std::uint64_t> Size(const std::string& path) override;
  absl::Status Truncate(const std::string& path, std::uint64_t size) override;
  absl::Status Remove(const std::string& path) override;
  absl::StatusOr<DiskSpace> SpaceOf(const std::string& path) override;

 private:
  absl::Status InjectFaults(Calls kind);
  bool CoversBadSector(int fd, std::uint64_t offset, std::size_t size) const;
  void Refund(const std::string& path, std::uint64_t kept_bytes);

  FileSystem& real_ = FileSystem::Real();
  mutable Mutex mutex_;
  CondVar released_;
  std::mt19937_64 random_ ABSL_GUARDED_BY(mutex_);
  double failure_rate_ ABSL_GUARDED_BY(mutex_) = 0;
  Calls failing_ ABSL_GUARDED_BY(mutex_) = Calls::kAll;
  std::vector<std::pair<std::string, std::uint64_t>> bad_sectors_ ABSL_GUARDED_BY(mutex_);
  Calls stalling_ ABSL_GUARDED_BY(mutex_) = Calls::kAll;
  std::uint64_t stalls_left_ ABSL_GUARDED_BY(mutex_) = 0;
  std::uint64_t releases_ ABSL_GUARDED_BY(mutex_) = 0;
  int stalled_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Duration delay_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::uint64_t> free_bytes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::store
