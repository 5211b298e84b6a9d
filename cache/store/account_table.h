#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

#include "base/clock.h"
#include "base/mutex.h"
#include "cache/store/health.h"
#include "cache/store/store.h"

namespace warmset::store {

// What the disks know in common: each owner's standing, and how much it holds over all of them.
// Safe to call from many threads.
class Ledger {
 public:
  struct Account {
    Owner owner;                                 // Its name is empty until it is set.
    std::uint64_t held_bytes = 0;                // On the disks that can be read.
    absl::Time last_use = absl::InfinitePast();  // Since Open. Now, if it is in use or pinned.
    bool excused = false;                        // See Excuse.
  };

  explicit Ledger(Clock& clock) : clock_(clock) {}

  // False if nothing changed.
  bool Set(const Owner& owner);
  std::uint64_t revision() const { return revision_; }  // Counts those changes.

  Account Get(const std::string& name) const;
  std::string TierOf(const std::string& name) const;

  // Sets `bytes` of the budget aside, if it has that many, so that no other disk spends them.
  bool TryReserve(const std::string& name, std::uint64_t bytes);
  void Release(const std::string& name, std::uint64_t bytes);

  // Charges or refunds, whatever the budget. A disk refunds all before it ends.
  void Adjust(const std::string& name, const Health& disk, std::int64_t bytes);

  // A move or a compaction holds blocks twice for a while, and may pack them less tightly. From now
  // until its budget changes, the owner loses nothing for that. False if it is over its budget as
  // it is.
  bool Excuse(const std::string& name);

 private:
  struct Entry {
    std::uint64_t HeldBytes() const;

    Owner owner;
    std::map<const Health*, std::uint64_t> bytes_by_disk;
    std::uint64_t reserved_bytes = 0;
    absl::Time last_use = absl::InfinitePast();
    bool excused = false;
  };

  Clock& clock_;
  std::atomic<std::uint64_t> revision_ = 0;
  mutable Mutex mutex_;
  std::map<std::string, Entry> accounts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::store
