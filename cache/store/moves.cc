#include "cache/store/moves.h"

#include <algorithm>

namespace warmset::store {
namespace {

using OwnerData = DiskUsage::OwnerData;

bool IsActive(const OwnerData& data) { return data.owner.in_use || data.owner.pinned; }

// A segment's space is freed only when all of its blocks have moved, so a move starts only if the
// whole segment fits. But a large disk's segment may exceed a small disk's capacity, so a quarter
// of that capacity is also enough.
bool Fits(const OwnerData& data, const DiskUsage& usage) {
  return usage.room_bytes > std::min(data.newest_live_bytes, usage.capacity_bytes / 4);
}

const OwnerData* LongestIdle(const DiskUsage& usage, absl::Time now) {
  const OwnerData* idle = nullptr;
  for (const OwnerData& data : usage.owners) {
    if (IsActive(data) || data.last_use > now - kIdleBeforeMoving) continue;
    if (idle == nullptr || data.last_use < idle->last_use) idle = &data;
  }
  return idle;
}

std::optional<Move> MoveDown(std::span<const DiskUsage> usages, std::size_t from,
                             const OwnerData& data) {
  for (std::size_t to = from + 1; to < usages.size(); ++to) {
    const DiskOptions& disk = *usages[to].disk;
    if (disk.tier != usages[from].disk->tier && !disk.only_when_named && Fits(data, usages[to])) {
      return Move{from, to, data.owner.name, data.newest};
    }
  }
  return std::nullopt;
}

// Returns the next move that helps an active owner's data reach a faster or correct tier.
std::optional<Move> MoveToBetterDisk(std::span<const DiskUsage> usages, std::size_t from,
                                     const OwnerData& data, absl::Time now) {
  const bool misplaced = !MatchesTier(*usages[from].disk, data.owner.tier);
  std::vector<std::size_t> better;
  for (std::size_t to = 0; to < usages.size(); ++to) {
    const DiskOptions& disk = *usages[to].disk;
    const bool faster = to < from && disk.tier != usages[from].disk->tier;
    if (!MatchesTier(disk, data.owner.tier) || !(misplaced || (faster && data.owner.in_use))) {
      continue;
    }
    if (Fits(data, usages[to])) return Move{from, to, data.owner.name, data.newest};
    better.push_back(to);
  }
  for (const std::size_t to : better) {
    const OwnerData* idle = LongestIdle(usages[to], now);
    if (idle == nullptr) continue;
    // If every disk is full, evict one idle segment. That frees enough space to swap the rest.
    return MoveDown(usages, to, *idle)
        .value_or(Move{from, to, data.owner.name, data.newest, EvictionScope::kIdle});
  }
  return std::nullopt;
}

}  // namespace

bool MatchesTier(const DiskOptions& disk, const std::string& tier) {
  return tier.empty() ? !disk.only_when_named : disk.tier == tier;
}

std::optional<Move> ChooseMove(std::span<const DiskUsage> usages, absl::Time now) {
  for (std::size_t from = usages.size(); from-- > 0;) {
    for (const OwnerData& data : usages[from].owners) {
      if (!IsActive(data)) continue;
      if (std::optional<Move> move = MoveToBetterDisk(usages, from, data, now)) return move;
    }
  }
  return std::nullopt;
}

}  // namespace warmset::store
