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

// The state that all disks share: each Owner's settings, and the bytes charged to it on every disk.
// Safe to call from many threads.
class AccountTable {
 public:
  struct Account {
    Owner owner;                   // Its name is empty until Set is called.
    std::uint64_t held_bytes = 0;  // Total over the disks that are not offline.
    // The last use since Open. The current time if the owner is in use or pinned.
    absl::Time last_use = absl::InfinitePast();
    bool over_budget_allowed = false;  // See AllowOverBudget.
  };

  explicit AccountTable(Clock& clock) : clock_(clock) {}

  // False if nothing changed.
  bool Set(const Owner& owner);
  std::uint64_t revision() const { return revision_; }  // Counts the changes made by Set.

  Account Get(const std::string& name) const;
  std::string TierOf(const std::string& name) const;

  // Reserves `bytes` of the owner's budget, so that no other disk uses them. False if fewer remain.
  bool TryReserve(const std::string& name, std::uint64_t bytes);
  void Release(const std::string& name, std::uint64_t bytes);

  // Charges `bytes`, or refunds them if negative, regardless of the budget. A disk must refund all
  // of its charges before it is destroyed.
  void Adjust(const std::string& name, const Health& disk, std::int64_t bytes);

  // Exempts the owner from eviction for exceeding its budget, until the budget changes. A move or a
  // compaction needs this, because it stores blocks twice for a while and may pack them less
  // tightly. Returns false, and exempts nothing, if the owner is already over its budget and is
  // neither exempt nor pinned.
  bool AllowOverBudget(const std::string& name);

 private:
  struct Entry {
    std::uint64_t HeldBytes() const;

    Owner owner;
    std::map<const Health*, std::uint64_t> bytes_by_disk;
    std::uint64_t reserved_bytes = 0;
    absl::Time last_use = absl::InfinitePast();
    bool over_budget_allowed = false;
  };

  Clock& clock_;
  std::atomic<std::uint64_t> revision_ = 0;
  mutable Mutex mutex_;
  std::map<std::string, Entry> accounts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::store
