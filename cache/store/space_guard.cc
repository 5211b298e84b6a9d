#include "cache/store/space_guard.h"

#include <algorithm>
#include <utility>

namespace warmset::store {
namespace {

// A process that writes 2 GB/s takes 200 MB in this time.
constexpr absl::Duration kGuardInterval = absl::Milliseconds(100);

}  // namespace

SpaceGuard::SpaceGuard(const DiskOptions& options, FileSystem& files,
                       std::function<void(const Victim&)> hide)
    : options_(options),
      files_(files),
      hide_(std::move(hide)),
      min_free_bytes_(static_cast<std::uint64_t>(options.min_free_fraction *
                                                 static_cast<double>(options.keep_free_bytes))) {
  if (!enabled()) return;
  thread_ = std::jthread([this](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kGuardInterval, stop)) Check();
  });
}

void SpaceGuard::SetVictims(std::deque<Victim> victims) {
  const MutexLock lock(mutex_);
  std::erase_if(victims, [&](const Victim& victim) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return std::ranges::count(removed_, victim.segment) > 0;
  });
  victims_ = std::move(victims);
}

std::vector<SegmentId> SpaceGuard::TakeRemoved() {
  const MutexLock lock(mutex_);
  return std::exchange(removed_, {});
}

std::optional<SpaceGuard::Victim> SpaceGuard::TakeVictim() {
  const MutexLock lock(mutex_);
  if (victims_.empty()) return std::nullopt;
  Victim victim = std::move(victims_.front());
  victims_.pop_front();
  removed_.push_back(victim.segment);
  return victim;
}

void SpaceGuard::Check() {
  const absl::StatusOr<DiskSpace> space = files_.SpaceOf(options_.path);
  if (!space.ok() || space->free_bytes >= min_free_bytes_) return;
  for (std::uint64_t free_bytes = space->free_bytes; free_bytes < options_.keep_free_bytes;) {
    const std::optional<Victim> victim = TakeVictim();
    if (!victim) return;
    hide_(*victim);
    // If it fails, the writer thread tries again, and handles the fault.
    files_.Remove(victim->path).IgnoreError();
    free_bytes += victim->bytes;
  }
}

}  // namespace warmset::store
