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

// Moves blocks between tiers, a few at a time, on a thread of its own. It reads and writes them as
// any caller would, and erases each from the old disk once the new one has it safe. After Open,
// and after a disk has recovered, it also erases the duplicates of blocks that several disks hold.
// Safe to call from many threads.
class Mover {
 public:
  Mover(std::span<const std::unique_ptr<Disk>> disks, Ledger& ledger, Clock& clock);
  ~Mover();

  void Reconsider();  // An owner's standing has changed.

  // Calls `queue_removals`, which must not block. No move brings back what those remove.
  void Remove(const std::function<void()>& queue_removals);

  // Grows before blocks leave a disk. If it grew during a search of the disks, a block may have
  // slipped behind the searcher.
  std::uint64_t departures() const { return departures_; }

 private:
  void Run();
  std::vector<Stock> TakeStock();
  bool Step(const Move& move);  // False if the next step had better wait.
  bool EraseSomeDuplicates();   // False if no search for them is due.

  const std::span<const std::unique_ptr<Disk>> disks_;
  Ledger& ledger_;
  Clock& clock_;
  std::atomic<std::uint64_t> departures_ = 0;
  // The thread's own: until when an owner's data on a disk is left alone, after a step failed.
  std::map<std::pair<std::size_t, std::string>, absl::Time> set_back_;
  absl::Time last_unreadable_ =
      absl::InfinitePast();  // Likewise: when a step last met a bad block.
  // Likewise: how far the search for duplicates has got, and the disks' recoveries when it began.
  std::optional<BlockKey> search_ = BlockKey();
  std::uint64_t recoveries_ = 0;

  Mutex mutex_;
  CondVar wake_;
  std::uint64_t removals_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace warmset::store
