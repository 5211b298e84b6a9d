#include "cache/store/space.h"

#include <algorithm>
#include <vector>

#include "absl/cleanup/cleanup.h"

namespace warmset::store {
namespace {

// How stale the saved time of an owner in use may be.
constexpr absl::Duration kLastUseSlack = absl::Minutes(1);

// The most bytes that compaction copies to free one, where dead ones could keep a prewarm from
// fitting. Elsewhere it is one.
constexpr std::uint32_t kKeptPrice = 8;

constexpr std::uint64_t Less(std::uint64_t bytes, std::uint64_t taken) {
  return bytes - std::min(bytes, taken);
}

}  // namespace

absl::Status Space::Measure() {
  ASSIGN_OR_RETURN(const std::uint64_t free_bytes, context_.files.FreeBytes(context_.options.path));
  available_bytes_ = Less(writer_.UsedBytes() + free_bytes, context_.options.keep_free_bytes);
  return absl::OkStatus();
}

void Space::Publish() const {
  context_.counters.capacity_bytes = LimitBytes();
  context_.counters.used_bytes = writer_.UsedBytes();
}

Stock Space::TakeStock() const {
  // Short of the truth by a block, so that whatever is sent on the strength of it gets a start.
  const std::uint64_t taken_bytes =
      writer_.UsedBytes() + writer_.MapReserve() + SegmentWriter::CostOf(kBlockBytes);
  Stock stock{.disk = &context_.options,
              .capacity_bytes = LimitBytes(),
              .room_bytes = Less(AdmissionBytes(), taken_bytes)};
  for (const auto& [owner, share] : writer_.shares()) {
    const SegmentId newest = *share.segments.rbegin();
    stock.lots.push_back({.owner = {.name = owner},
                          .last_use = share.last_use,
                          .newest = newest,
                          .newest_live_bytes = writer_.segment(newest).record.live_bytes});
  }
  return stock;
}

std::uint64_t Space::CapacityBytes() const {
  return Less(context_.options.capacity_bytes, context_.counters.overhead_bytes);
}

std::uint64_t Space::LimitBytes() const { return std::min(CapacityBytes(), available_bytes_); }

bool Space::IsAbove(std::uint64_t limit_bytes) const {
  return writer_.UsedBytes() + writer_.MapReserve() > limit_bytes;
}

std::uint64_t Space::AdmissionBytes() const {
  const std::uint64_t gap =
      std::max<std::uint64_t>(writer_.MapReserve(), writer_.segment_bytes() / 2);
  return Less(LimitBytes(), gap);
}

bool Space::HasRoomFor(std::size_t size) const {
  return !IsAbove(Less(AdmissionBytes(), SegmentWriter::CostOf(size)));
}

std::string Space::ExplainFull() const {
  const DiskOptions& options = context_.options;
  if (available_bytes_ < CapacityBytes()) {
    return fmt::format("the disk of {} is full, but for the {} bytes that are kept free",
                       options.path, options.keep_free_bytes);
  }
  return fmt::format("the cache at {} is full: its capacity is {} bytes, and no data there is idle",
                     options.path, options.capacity_bytes);
}

absl::StatusOr<std::optional<std::string>> Space::Admit(const std::string& owner, std::size_t size,
                                                        Terms terms) {
  const std::uint64_t pages = terms.moved ? 0 : PageCeiling(size);
  while (pages > 0 && !context_.ledger.TryReserve(owner, pages)) {
    ASSIGN_OR_RETURN(const bool freed, CompactOne(owner));
    if (freed) continue;
    return fmt::format("the dataset has filled its budget of {} bytes of cache",
                       context_.ledger.Get(owner).owner.budget_bytes);
  }
  const absl::Cleanup release = [&] { context_.ledger.Release(owner, pages); };

  while (!HasRoomFor(size)) {
    // When others have overfilled the disk, what a busy owner gave up would go to them.
    const Ledger::Account writer = context_.ledger.Get(owner);
    const bool may_share =
        (writer.owner.in_use || writer.owner.pinned) && !IsAbove(available_bytes_);
    ASSIGN_OR_RETURN(
        const bool freed,
        FreeSome({.reach = std::min(terms.reach, may_share ? Reach::kFairShare : Reach::kIdle),
                  .writer = owner,
                  .bytes = writer.held_bytes + size}));
    if (!freed && !HasRoomFor(size)) return ExplainFull();
  }
  RETURN_IF_ERROR(writer_.Allocate(owner, size));
  return std::nullopt;
}

absl::StatusOr<bool> Space::FreeSome(const Demand& demand) {
  ASSIGN_OR_RETURN(const bool compacted, CompactOne(std::nullopt));
  if (compacted) return true;

  // Just after a restart, an owner that has not been set may be about to be. Giving space back to
  // the file system can wait for that.
  const bool in_grace =
      !demand.writer && demand.reach == Reach::kIdle && Clock::Real().Now() < grace_end_;
  std::vector<Holding> holdings;
  for (const auto& [owner, share] : writer_.shares()) {
    const Ledger::Account account = context_.ledger.Get(owner);
    if (in_grace && account.owner.name.empty()) continue;
    holdings.push_back({.owner = owner,
                        .in_use = account.owner.in_use,
                        .pinned = account.owner.pinned,
                        .last_use = std::max(share.last_use, account.last_use),
                        .bytes = std::max(share.bytes, account.held_bytes),
                        .newest_bytes = writer_.segment(*share.segments.rbegin()).bytes});
  }
  const Holding* victim = ChooseVictim(holdings, demand);
  if (victim == nullptr) return false;
  RETURN_IF_ERROR(EvictNewest(victim->owner));
  return true;
}

absl::StatusOr<bool> Space::CompactOne(const std::optional<std::string>& only_owner) {
  RETURN_IF_ERROR(writer_.Commit());
  const std::uint64_t used_bytes = writer_.UsedBytes();
  RETURN_IF_ERROR(writer_.Sweep());
  if (writer_.UsedBytes() < used_bytes) return true;

  // The segment with the most dead bytes, of those that are dead enough and can be copied.
  const std::uint64_t limit_bytes = Less(LimitBytes(), writer_.MapReserve());
  SegmentId best = 0;
  std::uint32_t max_dead = 0;
  for (const auto& [owner, share] : writer_.shares()) {
    if (only_owner && owner != only_owner) continue;
    const std::uint32_t price = context_.ledger.Get(owner).owner.pinned ? kKeptPrice : 1;
    for (const SegmentId id : share.segments) {
      const SegmentRecord& record = writer_.segment(id).record;
      const std::uint32_t dead = record.written_bytes - record.live_bytes;
      if (dead <= std::max(record.live_bytes / price, max_dead)) continue;
      if (writer_.UsedBytes() + SegmentWriter::CostOf(record.live_bytes) > limit_bytes) continue;
      best = id;
      max_dead = dead;
    }
  }
  if (best == 0) return false;
  context_.ledger.Excuse(writer_.segment(best).record.owner);
  ASSIGN_OR_RETURN(const bool moved, writer_.Compact(best, limit_bytes));
  RETURN_IF_ERROR(writer_.Sweep());
  return moved;
}

void Space::Drop(SegmentId id) {
  context_.counters.evicted_bytes += writer_.segment(id).record.live_bytes;
  writer_.Drop(id);
}

absl::Status Space::EvictNewest(const std::string& owner) {
  Drop(*writer_.shares().at(owner).segments.rbegin());
  return writer_.Sweep();
}

absl::Status Space::Evict(const std::string& owner) {
  while (writer_.shares().contains(owner)) Drop(*writer_.shares().at(owner).segments.begin());
  return writer_.Sweep();
}

absl::Status Space::Tidy() {
  RETURN_IF_ERROR(writer_.Sweep());
  RETURN_IF_ERROR(Measure());
  for (bool freed = true; freed && IsAbove(LimitBytes());) {
    const Reach reach = IsAbove(CapacityBytes()) ? Reach::kAnything : Reach::kIdle;
    ASSIGN_OR_RETURN(freed, FreeSome({.reach = reach}));
  }

  const std::uint64_t left_bytes =
      Less(writer_.UsedBytes(), context_.counters.yield_bytes.exchange(0));
  for (bool freed = true; freed && writer_.UsedBytes() > left_bytes;) {
    ASSIGN_OR_RETURN(freed, FreeSome({.reach = Reach::kAnything}));
  }

  std::vector<std::string> owners;
  for (const auto& [owner, share] : writer_.shares()) owners.push_back(owner);
  for (const std::string& owner : owners) RETURN_IF_ERROR(Review(owner));
  return absl::OkStatus();
}

// Holds an owner to a budget that was lowered, and saves its last use.
absl::Status Space::Review(const std::string& owner) {
  while (writer_.shares().contains(owner)) {
    const Ledger::Account account = context_.ledger.Get(owner);
    const bool wanted = account.owner.in_use || account.owner.pinned;
    if (account.owner.pinned || account.excused ||
        account.held_bytes <= account.owner.budget_bytes) {
      return writer_.Touch(owner, account.last_use, wanted ? kLastUseSlack : absl::ZeroDuration());
    }
    RETURN_IF_ERROR(EvictNewest(owner));
  }
  return absl::OkStatus();
}

}  // namespace warmset::store
