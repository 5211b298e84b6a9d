#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <thread>

#include "cache/store/disk.h"
#include "cache/store/moves.h"

namespace warmset::store {

// Moves blocks between tiers, a few at a time, on its own thread. It uses the disks' ordinary Read
// and Write, and erases a block from the old disk only after the new copy is durable. After Open,
// and after a disk has recovered, it also erases duplicates of blocks that are on several disks.
// Safe to call from many threads.
class Mover {
 public:
  Mover(std::span<const std::unique_ptr<Disk>> disks, AccountTable& accounts, Clock& clock);
  ~Mover();

  void Wake();  // Call after an owner has changed.

  // Calls `queue_removals`, which must not block, and guarantees that a concurrent move does not
  // restore the blocks that it removes.
  void Remove(const std::function<void()>& queue_removals);

  // Increases before moved or duplicate blocks are erased from a disk. If it increases during a
  // search of the disks, the search may have missed the block and must be repeated.
  std::uint64_t relocations() const { return relocations_; }

 private:
  void Run();
  std::vector<DiskUsage> GetUsage();
  bool Step(const Move& move);  // False if the move should be retried after a delay.
  bool EraseSomeDuplicates();   // False if no scan for duplicates is due.

  const std::span<const std::unique_ptr<Disk>> disks_;
  AccountTable& accounts_;
  Clock& clock_;
  std::atomic<std::uint64_t> relocations_ = 0;

  // These four are used only by the mover's thread.
  // By disk and owner: when to retry after a failed step.
  std::map<std::pair<std::size_t, std::string>, absl::Time> retry_at_;
  // When a step last failed to read a block.
  absl::Time last_unreadable_ = absl::InfinitePast();
  // The position of the scan for duplicates, and the disks' total Recoveries() when it started.
  std::optional<BlockKey> duplicate_cursor_ = BlockKey();
  std::uint64_t recoveries_ = 0;

  Mutex mutex_;
  CondVar wake_;
  std::uint64_t removals_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace warmset::store
