#include "csi/controller/placement/shard_assignment.h"

#include <algorithm>
#include <array>
#include <vector>

namespace warmset::csi {
namespace {

using Candidate = ShardAssignment::Candidate;
using Limits = std::map<std::string, ShardAssignment::Limit>;

// The fraction of a node's room to fill. The rest is for the block map, for compaction, and for
// slots that are larger than average.
constexpr double kFillFraction = 0.9;
constexpr double kFillFractionOfMeasured = 0.95;

struct Allocation {
  std::size_t left() const { return quota - slots.count(); }

  const Candidate* candidate;
  std::size_t quota;
  Slots slots;
};

Limits LimitsOf(std::span<const Candidate> candidates, double bytes, const ShardAssignment* last) {
  Limits limits;
  for (const Candidate& candidate : candidates) {
    if (candidate.filled_fraction) {
      const double shard_bytes = bytes * static_cast<double>(candidate.slots.count()) / kSlots;
      limits[candidate.node] = {candidate.room_bytes,
                                shard_bytes * *candidate.filled_fraction * kFillFractionOfMeasured};
    } else if (last != nullptr && last->limits.contains(candidate.node)) {
      const ShardAssignment::Limit& limit = last->limits.at(candidate.node);
      if (candidate.room_bytes <= limit.room_bytes + limit.room_bytes / 10) {
        limits[candidate.node] = limit;
      }
    }
  }
  return limits;
}

// Returns how many whole copies are possible. Merging shards into a whole copy requires more room
// than keeping a copy whole, so that the plan does not oscillate. If one node ran out of room
// early, the others would too, so only complete copies count then.
std::size_t CountWholeCopies(std::span<const Candidate> candidates, double bytes,
                             const Limits& limits, bool sharded) {
  const bool any_filled_early = std::ranges::any_of(
      limits, [&](const auto& entry) { return entry.second.usable_bytes < bytes; });
  return std::ranges::count_if(candidates, [&](const Candidate& candidate) {
    if (candidate.done && candidate.slots.all()) return true;
    if (any_filled_early || (sharded && candidate.slots.none())) return false;
    return static_cast<double>(candidate.room_bytes) * (sharded ? kFillFraction : 1) >= bytes;
  });
}

// Nodes that already have slots come first, and keep as many of them as they have room for.
std::vector<Allocation> InitialAllocations(std::span<const Candidate> candidates, double bytes,
                                           const Limits& limits, bool sharded) {
  std::vector<Allocation> allocations;
  std::vector<Allocation> empty;
  for (const Candidate& candidate : candidates) {
    double usable = static_cast<double>(candidate.room_bytes) * kFillFraction;
    if (limits.contains(candidate.node)) {
      usable = std::min(usable, limits.at(candidate.node).usable_bytes);
    }
    Allocation allocation{&candidate,
                          static_cast<std::size_t>(std::min(usable / bytes, 1.0) * kSlots)};
    if (sharded || candidate.done) allocation.slots = candidate.slots;
    if (candidate.done) allocation.quota = std::max(allocation.quota, allocation.slots.count());
    for (std::size_t slot = 0; allocation.slots.count() > allocation.quota; ++slot) {
      allocation.slots.reset(slot);
    }
    if (candidate.serves_peers && allocation.quota > 0) {
      (allocation.slots.any() ? allocations : empty).push_back(allocation);
    }
  }
  allocations.insert(allocations.end(), empty.begin(), empty.end());
  allocations.resize(std::min(allocations.size(), ShardAssignment::kMaxNodes));
  return allocations;
}

// Assigns each slot to `copies` nodes, using as few nodes as possible. Returns the minimum number
// of nodes that any slot got.
std::size_t DistributeSlots(std::vector<Allocation>& allocations, std::size_t copies) {
  std::array<std::size_t, kSlots> replicas{};
  std::size_t in_use = 0;
  std::size_t quotas = 0;
  for (Allocation& allocation : allocations) {
    for (std::size_t slot = 0; slot < kSlots; ++slot) {
      if (allocation.slots[slot]) allocation.slots[slot] = replicas[slot]++ < copies;
    }
    if (allocation.slots.none() && quotas >= copies * kSlots) continue;
    ++in_use;
    quotas += allocation.quota;
  }
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    while (replicas[slot] < copies) {
      const auto capacity_for_slot = [&](const Allocation& allocation) {
        return allocation.slots[slot] ? 0 : allocation.left();
      };
      Allocation& best =
          *std::ranges::max_element(std::span(allocations).first(in_use), {}, capacity_for_slot);
      if (capacity_for_slot(best) > 0) {
        best.slots.set(slot);
        ++replicas[slot];
      } else if (in_use == allocations.size()) {
        break;
      } else {
        ++in_use;
      }
    }
  }
  return std::min(copies, std::ranges::min(replicas));
}

}  // namespace

std::optional<ShardAssignment> ShardAssignment::Make(std::uint64_t bytes, std::size_t wanted,
                                                     std::span<const Candidate> candidates,
                                                     const ShardAssignment* last) {
  const auto size = static_cast<double>(std::max<std::uint64_t>(bytes, 1));
  ShardAssignment sharding{.limits = LimitsOf(candidates, size, last)};
  const std::size_t whole = CountWholeCopies(candidates, size, sharding.limits, last != nullptr);
  if (whole >= std::min(wanted, candidates.size())) return std::nullopt;

  std::vector<Allocation> allocations =
      InitialAllocations(candidates, size, sharding.limits, last != nullptr);
  std::size_t quotas = 0;
  for (const Allocation& allocation : allocations) quotas += allocation.quota;
  sharding.copies = std::clamp<std::size_t>(quotas / kSlots, 1, wanted);
  if (allocations.size() < (last == nullptr ? 2 : 1) || sharding.copies <= whole) {
    return std::nullopt;
  }

  sharding.copies = std::max<std::size_t>(1, DistributeSlots(allocations, sharding.copies));
  for (const Allocation& allocation : allocations) {
    if (allocation.slots.any()) sharding.shards[allocation.candidate->node] = allocation.slots;
  }
  return sharding;
}

std::size_t ShardAssignment::UnassignedSlots() const {
  Slots kept;
  for (const auto& [node, slots] : shards) kept |= slots;
  return kSlots - kept.count();
}

}  // namespace warmset::csi
