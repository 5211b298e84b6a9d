#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/config/units.h"
#include "base/mutex.h"
#include "cache/store/store.h"

namespace warmset::manager {

// Keeps each index within its volume's budget, and all of them from filling the disk of the state
// directory. Safe to call from many threads.
class IndexLimits {
 public:
  // An index may always grow to this size, which is enough for about 200,000 files.
  static constexpr std::uint64_t kAlwaysAllowedBytes = 32 * kMiB;

  // `disks` are those of `store`.
  IndexLimits(std::string state_directory, std::uint64_t keep_free_bytes, const store::Store& store,
              const std::vector<store::DiskOptions>& disks);

  // By volume id. A volume that is missing has no limit.
  void SetBudgets(std::map<std::string, std::uint64_t> budgets);

  // See index::Index::GrowthCheck.
  //   Reason::kClaimTooSmall: the index would exceed the volume's budget.
  //   Reason::kNoRoom: it would take space that is kept free.
  absl::Status CheckGrowth(const std::string& id, std::uint64_t bytes,
                           std::uint64_t added_bytes) const;

 private:
  std::uint64_t RoomOnDisk() const;

  const std::string state_directory_;
  const std::uint64_t keep_free_bytes_;
  const store::Store& store_;
  std::set<std::string> stores_on_disk_;  // The store's directories that give way to the indexes.

  mutable Mutex mutex_;
  std::map<std::string, std::uint64_t> budgets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::manager
