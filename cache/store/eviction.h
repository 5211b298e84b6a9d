#pragma once

// Whose data goes when a disk wants room.
//
// An epoch reads each file once, so evicting the least recently used block throws away just what
// comes next. Instead an owner keeps the part that it has, and gives up its newest segment first.

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/time/time.h"

namespace warmset::store {

// An owner that has data on the disk.
struct Holding {
  std::string owner;
  bool in_use = false;
  bool pinned = false;
  absl::Time last_use;
  std::uint64_t bytes = 0;         // On all disks.
  std::uint64_t newest_bytes = 0;  // Of the segment that it would give up.
};

// How far a demand for room may go. Each takes in those before it.
enum class Reach {
  kNobody,     // Only room that is free, or dead.
  kIdle,       // Owners that are neither in use nor pinned, the longest unused first.
  kFairShare,  // The largest owner in use, while it would still hold no less than the writer.
  kAnything,   // The largest owner in use; failing that, the largest that is pinned.
};

// On what terms a block is offered to a disk.
struct Terms {
  Reach reach = Reach::kFairShare;  // At most.
  bool moved = false;               // It comes from another disk, so its owner has paid for it.

  auto operator<=>(const Terms&) const = default;
};

struct Demand {
  Reach reach = Reach::kIdle;
  std::optional<std::string> writer;  // Never the victim.
  std::uint64_t bytes = 0;            // That the writer would then hold, on all disks.
};

// Null if nobody need give way.
const Holding* ChooseVictim(std::span<const Holding> holdings, const Demand& demand);

}  // namespace warmset::store
