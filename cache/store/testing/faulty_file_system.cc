#include "cache/store/testing/faulty_file_system.h"

#include <algorithm>
#include <filesystem>

#include "base/clock.h"

namespace warmset::store {

void FaultyFileSystem::Fail(double rate, Calls calls) {
  const MutexLock lock(mutex_);
  failure_rate_ = rate;
  failing_ = calls;
}

void FaultyFileSystem::AddBadSector(const std::string& path, std::uint64_t offset) {
  const MutexLock lock(mutex_);
  bad_sectors_.emplace_back(path, offset);
}

bool FaultyFileSystem::CoversBadSector(int fd, std::uint64_t offset, std::size_t size) const {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(bad_sectors_, [&](const auto& sector) {
    std::error_code gone;
    return offset <= sector.second && sector.second < offset + size &&
           std::filesystem::equivalent(sector.first, "/proc/self/fd/" + std::to_string(fd), gone);
  });
}

void FaultyFileSystem::Stall(Calls calls, std::uint64_t count) {
  const MutexLock lock(mutex_);
  stalling_ = calls;
  stalls_left_ = count;
}

void FaultyFileSystem::Release() {
  const MutexLock lock(mutex_);
  stalls_left_ = 0;
  ++releases_;
  released_.NotifyAll();
}

int FaultyFileSystem::stalled() const {
  const MutexLock lock(mutex_);
  return stalled_;
}

void FaultyFileSystem::Slow(absl::Duration delay) {
  const MutexLock lock(mutex_);
  delay_ = delay;
}

void FaultyFileSystem::SetFreeBytes(std::optional<std::uint64_t> bytes) {
  const MutexLock lock(mutex_);
  free_bytes_ = bytes;
}

absl::Status FaultyFileSystem::InjectFaults(Calls kind) {
  const auto among = [kind](Calls calls) { return calls == Calls::kAll || calls == kind; };
  absl::Duration delay;
  bool fails = false;
  {
    const MutexLock lock(mutex_);
    if (stalls_left_ > 0 && among(stalling_)) {
      --stalls_left_;
      ++stalled_;
      for (const std::uint64_t seen = releases_; releases_ == seen;) released_.Wait(mutex_);
      --stalled_;
    }
    delay = delay_;
    fails = among(failing_) && std::bernoulli_distribution(failure_rate_)(random_);
  }
  if (delay > absl::ZeroDuration()) Clock::Real().SleepFor(delay, {});
  return fails ? absl::ErrnoToStatus(EIO, "injected fault") : absl::OkStatus();
}

void FaultyFileSystem::Refund(const std::string& path, std::uint64_t kept_bytes) {
  const std::uint64_t size = real_.Size(path).value_or(0);
  const MutexLock lock(mutex_);
  if (free_bytes_ && size > kept_bytes) *free_bytes_ += size - kept_bytes;
}

absl::StatusOr<Fd> FaultyFileSystem::Open(const std::string& path, Access access) {
  RETURN_IF_ERROR(InjectFaults(access == Access::kRead ? Calls::kReads : Calls::kWrites));
  return real_.Open(path, access);
}

absl::Status FaultyFileSystem::Read(int fd, std::uint64_t offset, std::span<char> out) {
  RETURN_IF_ERROR(InjectFaults(Calls::kReads));
  if (CoversBadSector(fd, offset, out.size()))
    return absl::ErrnoToStatus(EIO, "injected bad sector");
  return real_.Read(fd, offset, out);
}

absl::Status FaultyFileSystem::Write(int fd, std::uint64_t offset, std::span<const char> bytes) {
  RETURN_IF_ERROR(InjectFaults(Calls::kWrites));
  {
    const MutexLock lock(mutex_);
    if (free_bytes_ && *free_bytes_ < bytes.size()) {
      return absl::ErrnoToStatus(ENOSPC, "cannot reserve space");
    }
    if (free_bytes_) *free_bytes_ -= bytes.size();
  }
  return real_.Write(fd, offset, bytes);
}

absl::Status FaultyFileSystem::Sync(int fd) {
  RETURN_IF_ERROR(InjectFaults(Calls::kWrites));
  return real_.Sync(fd);
}

absl::Status FaultyFileSystem::SyncDirectory(const std::string& path) {
  RETURN_IF_ERROR(InjectFaults(Calls::kWrites));
  return real_.SyncDirectory(path);
}

absl::StatusOr<std::uint64_t> FaultyFileSystem::Size(const std::string& path) {
  RETURN_IF_ERROR(InjectFaults(Calls::kAll));
  return real_.Size(path);
}

absl::Status FaultyFileSystem::Truncate(const std::string& path, std::uint64_t size) {
  RETURN_IF_ERROR(InjectFaults(Calls::kWrites));
  Refund(path, size);
  return real_.Truncate(path, size);
}

absl::Status FaultyFileSystem::Remove(const std::string& path) {
  RETURN_IF_ERROR(InjectFaults(Calls::kWrites));
  Refund(path, 0);
  return real_.Remove(path);
}

absl::StatusOr<DiskSpace> FaultyFileSystem::SpaceOf(const std::string& path) {
  RETURN_IF_ERROR(InjectFaults(Calls::kAll));
  ASSIGN_OR_RETURN(DiskSpace space, real_.SpaceOf(path));
  const MutexLock lock(mutex_);
  space.free_bytes = free_bytes_.value_or(space.free_bytes);
  return space;
}

}  // namespace warmset::store
