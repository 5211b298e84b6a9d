#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "cache/store/block_map.h"
#include "cache/store/file_system.h"
#include "cache/store/store.h"

namespace warmset::store {

// Removes segment files when the free space of their disk falls below
// DiskOptions::min_free_fraction.
//
// The disk's writer thread evicts too, but it syncs, and a sync takes seconds behind a process that
// is filling the disk. So this has a thread of its own, which never syncs. The writer tells it
// beforehand what to remove, and updates the map afterwards. Safe to call from many threads.
class SpaceGuard {
 public:
  struct Victim {
    SegmentId segment = 0;
    std::string path;
    std::uint64_t bytes = 0;
  };

  // `hide` is called just before a file is removed, on the guard's thread.
  SpaceGuard(const DiskOptions& options, FileSystem& files,
             std::function<void(const Victim&)> hide);

  bool enabled() const { return min_free_bytes_ > 0; }

  // The first is removed first.
  void SetVictims(std::deque<Victim> victims);

  // Returns the segments that were removed since the last call.
  std::vector<SegmentId> TakeRemoved();

 private:
  void Check();
  std::optional<Victim> TakeVictim();

  const DiskOptions& options_;
  FileSystem& files_;
  const std::function<void(const Victim&)> hide_;
  const std::uint64_t min_free_bytes_;

  Mutex mutex_;
  std::deque<Victim> victims_ ABSL_GUARDED_BY(mutex_);
  std::vector<SegmentId> removed_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace warmset::store
