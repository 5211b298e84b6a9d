#pragma once

// The tiering policy: which data should move to another disk.
//
// Data is promoted to a faster tier only while its owner is in use. It is demoted only after its
// owner has been idle for kIdleBeforeMoving and another owner needs the space. So data moves back
// and forth only if its use changes.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/store/eviction.h"
#include "cache/store/layout.h"
#include "cache/store/store.h"

namespace warmset::store {

// Longer than it takes a pod to restart.
inline constexpr absl::Duration kIdleBeforeMoving = absl::Minutes(1);

// Whether an owner whose Owner::tier is `tier` may use `disk`.
bool MatchesTier(const DiskOptions& disk, const std::string& tier);

// What one disk holds. An offline or read-only disk reports no owners and no room.
struct DiskUsage {
  // One owner's data on the disk.
  struct OwnerData {
    Owner owner;
    absl::Time last_use;
    SegmentId newest = 0;  // The segment that would move next.
    std::uint64_t newest_live_bytes = 0;
  };

  const DiskOptions* disk = nullptr;
  std::uint64_t capacity_bytes = 0;
  std::uint64_t room_bytes = 0;  // Space for new blocks without any eviction.
  std::vector<OwnerData> owners;
};

struct Move {
  std::size_t from = 0;  // `from` and `to` are indexes into the list of disks.
  std::size_t to = 0;
  std::string owner;
  SegmentId segment = 0;
  EvictionScope scope = EvictionScope::kNone;  // Which owners may be evicted on `to`.
};

// Returns the next move, or nullopt if none is needed or possible. `usages` is fastest first.
std::optional<Move> ChooseMove(std::span<const DiskUsage> usages, absl::Time now);

}  // namespace warmset::store
