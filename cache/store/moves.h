#pragma once

// Which data should change disks.
//
// Data goes up only while its owner is in use, and down only once its owner has been idle for a
// while and another wants the room. So nothing goes back and forth unless its use does.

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

bool Suits(const DiskOptions& disk, const std::string& tier);

// What one disk holds. That of a disk that takes no writes is empty, and has no room.
struct Stock {
  // One owner's part.
  struct Lot {
    Owner owner;
    absl::Time last_use;
    SegmentId newest = 0;  // The segment that would move next.
    std::uint64_t newest_live_bytes = 0;
  };

  const DiskOptions* disk = nullptr;
  std::uint64_t capacity_bytes = 0;
  std::uint64_t room_bytes = 0;  // For blocks, with nothing evicted.
  std::vector<Lot> lots;
};

struct Move {
  std::size_t from = 0;  // Positions among the disks.
  std::size_t to = 0;
  std::string owner;
  SegmentId segment = 0;
  Reach reach = Reach::kNobody;  // Who gives way on `to`.
};

// `stocks` come fastest first. Nothing if all is where it should be, or cannot get there.
std::optional<Move> ChooseMove(std::span<const Stock> stocks, absl::Time now);

}  // namespace warmset::store
