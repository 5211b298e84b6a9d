#include "cache/store/space.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "absl/cleanup/cleanup.h"

namespace warmset::store {
namespace {

// How stale the saved last-use time of an active owner may be.
constexpr absl::Duration kLastUseSlack = absl::Minutes(1);

// The maximum number of live bytes that compaction copies to free one dead byte of a pinned owner,
// whose dead space could keep a prewarm from fitting. For other owners the ratio is 1.
constexpr std::uint32_t kPinnedCopyRatio = 8;

constexpr std::uint64_t SubtractOrZero(std::uint64_t bytes, std::uint64_t taken) {
  return bytes - std::min(bytes, taken);
}

}  // namespace

absl::Status Space::Measure() {
  ASSIGN_OR_RETURN(const DiskSpace space, context_.files.SpaceOf(context_.options.path));
  available_bytes_ = UsageThatLeaves(1, space);
  tolerated_bytes_ = UsageThatLeaves(context_.options.min_free_fraction, space);
  context_.counters.free_bytes = space.free_bytes;
  context_.counters.free_inodes = space.free_inodes;
  return absl::OkStatus();
}

std::uint64_t Space::UsageThatLeaves(double fraction, const DiskSpace& space) const {
  const auto part_of = [&](std::uint64_t whole) {
    return static_cast<std::uint64_t>(fraction * static_cast<double>(whole));
  };
  const std::uint64_t used_bytes = writer_.UsedBytes();
  const std::uint64_t by_bytes =
      SubtractOrZero(used_bytes + space.free_bytes, part_of(context_.options.keep_free_bytes));
  const std::uint64_t inodes = part_of(context_.options.keep_free_inodes);
  if (space.free_inodes >= inodes) return by_bytes;
  // Each segment that is evicted gives one inode back.
  return std::min(
      by_bytes, SubtractOrZero(used_bytes, (inodes - space.free_inodes) * writer_.segment_bytes()));
}

void Space::Publish() const {
  context_.counters.capacity_bytes = LimitBytes();
  context_.counters.used_bytes = writer_.UsedBytes();
}

DiskUsage Space::GetUsage() const {
  // Understate the room by one block, so that a move based on it can write at least one block.
  const std::uint64_t taken_bytes =
      writer_.UsedBytes() + writer_.MapReserve() + writer_.CostOf(kBlockBytes);
  DiskUsage usage{.disk = &context_.options,
                  .capacity_bytes = LimitBytes(),
                  .room_bytes = SubtractOrZero(AdmissionBytes(), taken_bytes)};
  for (const auto& [owner, owned] : writer_.owners()) {
    const SegmentId newest = *owned.segments.rbegin();
    usage.owners.push_back({.owner = {.name = owner},
                            .last_use = owned.last_use,
                            .newest = newest,
                            .newest_live_bytes = writer_.segment(newest).record.live_bytes});
  }
  return usage;
}

std::uint64_t Space::CapacityBytes() const {
  return SubtractOrZero(context_.options.capacity_bytes, context_.counters.overhead_bytes);
}

std::uint64_t Space::LimitBytes() const { return std::min(CapacityBytes(), available_bytes_); }

bool Space::IsAbove(std::uint64_t limit_bytes) const {
  return writer_.UsedBytes() + writer_.MapReserve() > limit_bytes;
}

std::uint64_t Space::AdmissionBytes() const {
  const std::uint64_t gap =
      std::max<std::uint64_t>(writer_.MapReserve(), writer_.segment_bytes() / 2);
  return SubtractOrZero(LimitBytes(), gap);
}

bool Space::HasRoomFor(std::size_t size) const {
  return !IsAbove(SubtractOrZero(AdmissionBytes(), writer_.CostOf(size)));
}

std::string Space::ExplainFull() const {
  const DiskOptions& options = context_.options;
  if (context_.counters.free_inodes < options.keep_free_inodes) {
    return fmt::format("the disk of {} has no inodes left, except for the {} that are kept free",
                       options.path, options.keep_free_inodes);
  }
  if (available_bytes_ < CapacityBytes()) {
    return fmt::format("the disk of {} is full, except for the {} bytes that are kept free",
                       options.path, options.keep_free_bytes);
  }
  return fmt::format(
      "the cache at {} is full: its capacity is {} bytes, and it has no idle data to evict",
      options.path, options.capacity_bytes);
}

absl::StatusOr<std::optional<std::string>> Space::Admit(const std::string& owner, std::size_t size,
                                                        AdmissionPolicy policy) {
  const std::uint64_t pages = policy.moved ? 0 : PageCeiling(size);
  while (pages > 0 && !context_.accounts.TryReserve(owner, pages)) {
    ASSIGN_OR_RETURN(const bool freed, CompactOne(owner));
    if (freed) continue;
    return fmt::format("the dataset has filled its budget of {} bytes of cache",
                       context_.accounts.Get(owner).owner.budget_bytes);
  }
  const absl::Cleanup release = [&] { context_.accounts.Release(owner, pages); };

  while (!HasRoomFor(size)) {
    // If other processes have filled the file system past keep_free_bytes, evict only idle owners.
    // Space taken from an owner in use would go to those processes, not to this writer.
    const AccountTable::Account writer = context_.accounts.Get(owner);
    const bool may_share =
        (writer.owner.in_use || writer.owner.pinned) && !IsAbove(available_bytes_);
    ASSIGN_OR_RETURN(const bool freed,
                     FreeSome({.scope = std::min(policy.scope, may_share ? EvictionScope::kFairShare
                                                                         : EvictionScope::kIdle),
                               .writer = owner,
                               .bytes = writer.held_bytes + size}));
    if (!freed && !HasRoomFor(size)) return ExplainFull();
  }
  RETURN_IF_ERROR(writer_.Allocate(owner, size));
  reuse_.NoteWrite(*writer_.owners().at(owner).segments.rbegin());
  return std::nullopt;
}

absl::StatusOr<bool> Space::EvictStale(const std::string& owner) {
  const auto owned = writer_.owners().find(owner);
  // Space that is freed on an overfull file system would go to other processes.
  if (owned == writer_.owners().end() || IsAbove(available_bytes_) ||
      context_.accounts.Get(owner).owner.pinned) {
    return false;
  }
  const std::optional<SegmentId> stale =
      reuse_.ChooseStale(owner, owned->second.segments, owned->second.bytes);
  if (!stale) return false;
  RETURN_IF_ERROR(writer_.Commit());
  if (!writer_.HasSegment(*stale)) return false;
  reuse_.NoteEvicted(owner, writer_.segment(*stale).bytes);
  Drop(*stale);
  RETURN_IF_ERROR(writer_.Sweep());
  return true;
}

absl::StatusOr<bool> Space::FreeSome(const EvictionRequest& request) {
  ASSIGN_OR_RETURN(const bool compacted, CompactOne(std::nullopt));
  if (compacted) return true;

  // Just after a restart, SetOwner may not have been called yet for an owner that is in use. An
  // eviction that only restores keep_free_bytes can wait, so it skips owners that are not set.
  const bool in_grace =
      !request.writer && request.scope == EvictionScope::kIdle && Clock::Real().Now() < grace_end_;
  const std::vector<EvictionCandidate> candidates = Candidates(/*only_known=*/in_grace);
  const EvictionCandidate* victim = ChooseVictim(candidates, request);
  if (victim == nullptr) return false;
  RETURN_IF_ERROR(EvictNewest(victim->owner));
  return true;
}

std::vector<EvictionCandidate> Space::Candidates(bool only_known) const {
  std::vector<EvictionCandidate> candidates;
  for (const auto& [owner, owned] : writer_.owners()) {
    const AccountTable::Account account = context_.accounts.Get(owner);
    if (only_known && account.owner.name.empty()) continue;
    candidates.push_back({.owner = owner,
                          .in_use = account.owner.in_use,
                          .pinned = account.owner.pinned,
                          .last_use = std::max(owned.last_use, account.last_use),
                          .bytes = std::max(owned.bytes, account.held_bytes),
                          .newest_bytes = writer_.segment(*owned.segments.rbegin()).bytes});
  }
  return candidates;
}

std::vector<SegmentId> Space::EvictionOrder(std::size_t max_segments) const {
  std::vector<SegmentId> order;
  std::vector<EvictionCandidate> candidates = Candidates(/*only_known=*/false);
  while (const EvictionCandidate* victim =
             ChooseVictim(candidates, {.scope = EvictionScope::kAny})) {
    for (const SegmentId id : std::views::reverse(writer_.owners().at(victim->owner).segments)) {
      if (order.size() == max_segments) return order;
      order.push_back(id);
    }
    candidates.erase(candidates.begin() + (victim - candidates.data()));
  }
  return order;
}

void Space::NoteRemoved(const std::vector<SegmentId>& segments) {
  for (const SegmentId id : segments) {
    if (writer_.HasSegment(id)) writer_.Drop(id);
  }
}

absl::StatusOr<bool> Space::CompactOne(const std::optional<std::string>& only_owner) {
  RETURN_IF_ERROR(writer_.Commit());
  const std::uint64_t used_bytes = writer_.UsedBytes();
  RETURN_IF_ERROR(writer_.Sweep());
  if (writer_.UsedBytes() < used_bytes) return true;

  // Choose the segment with the most dead bytes, among those that meet the copy ratio and whose
  // live blocks fit in the remaining space.
  const std::uint64_t limit_bytes = SubtractOrZero(LimitBytes(), writer_.MapReserve());
  SegmentId best = 0;
  std::uint32_t max_dead = 0;
  for (const auto& [owner, owned] : writer_.owners()) {
    if (only_owner && owner != only_owner) continue;
    const std::uint32_t copy_ratio =
        context_.accounts.Get(owner).owner.pinned ? kPinnedCopyRatio : 1;
    for (const SegmentId id : owned.segments) {
      const SegmentRecord& record = writer_.segment(id).record;
      const std::uint32_t dead = record.written_bytes - record.live_bytes;
      if (dead <= std::max(record.live_bytes / copy_ratio, max_dead)) continue;
      if (writer_.UsedBytes() + writer_.CostOf(record.live_bytes) > limit_bytes) continue;
      best = id;
      max_dead = dead;
    }
  }
  if (best == 0) return false;
  context_.accounts.AllowOverBudget(writer_.segment(best).record.owner);
  ASSIGN_OR_RETURN(const bool moved, writer_.Compact(best, limit_bytes));
  RETURN_IF_ERROR(writer_.Sweep());
  return moved;
}

void Space::Drop(SegmentId id) {
  context_.counters.evicted_bytes += writer_.segment(id).record.live_bytes;
  writer_.Drop(id);
}

absl::Status Space::EvictNewest(const std::string& owner) {
  Drop(*writer_.owners().at(owner).segments.rbegin());
  return writer_.Sweep();
}

absl::Status Space::Evict(const std::string& owner) {
  reuse_.Forget(owner);
  while (writer_.owners().contains(owner)) Drop(*writer_.owners().at(owner).segments.begin());
  return writer_.Sweep();
}

absl::Status Space::EnforceLimits() {
  RETURN_IF_ERROR(writer_.Sweep());
  RETURN_IF_ERROR(Measure());
  const bool squeezed = writer_.UsedBytes() > tolerated_bytes_;
  for (bool freed = true; freed && IsAbove(LimitBytes());) {
    const EvictionScope scope =
        squeezed || IsAbove(CapacityBytes()) ? EvictionScope::kAny : EvictionScope::kIdle;
    ASSIGN_OR_RETURN(freed, FreeSome({.scope = scope}));
  }

  const std::uint64_t left_bytes =
      SubtractOrZero(writer_.UsedBytes(), context_.counters.reclaim_bytes.exchange(0));
  for (bool freed = true; freed && writer_.UsedBytes() > left_bytes;) {
    ASSIGN_OR_RETURN(freed, FreeSome({.scope = EvictionScope::kAny}));
  }

  std::vector<std::string> owners;
  for (const auto& [owner, owned] : writer_.owners()) owners.push_back(owner);
  for (const std::string& owner : owners) RETURN_IF_ERROR(EnforceBudget(owner));
  return absl::OkStatus();
}

// Evicts down to the owner's budget, which may have been lowered, and saves its last-use time.
absl::Status Space::EnforceBudget(const std::string& owner) {
  while (writer_.owners().contains(owner)) {
    const AccountTable::Account account = context_.accounts.Get(owner);
    const bool active = account.owner.in_use || account.owner.pinned;
    if ((account.owner.pinned && !account.owner.strict_budget) || account.over_budget_allowed ||
        account.held_bytes <= account.owner.budget_bytes) {
      return writer_.Touch(owner, account.last_use, active ? kLastUseSlack : absl::ZeroDuration());
    }
    RETURN_IF_ERROR(EvictNewest(owner));
  }
  return absl::OkStatus();
}

}  // namespace warmset::store
