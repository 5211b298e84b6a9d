#include "cache/store/mover.h"

#include <algorithm>

#include "cache/store/duplicates.h"

namespace warmset::store {
namespace {

constexpr std::size_t kStepBytes = 4 << 20;
constexpr std::size_t kStepBlocks = 1024;
constexpr absl::Duration kLookEvery = absl::Milliseconds(500);
// Seldom enough that bad sectors do not get their disk set aside.
constexpr absl::Duration kRetryAfter = absl::Seconds(10);

struct Copy {
  BlockKey key;
  SharedBytes block;
  bool landed = false;
};

// Adds the first blocks of a segment to `copies`. False if it stopped at one that cannot be read.
bool ReadSome(Disk& disk, SegmentId segment, std::vector<Copy>& copies) {
  PageBuffer scratch(Store::ScratchBytes(kBlockBytes));
  std::size_t total_bytes = 0;
  for (const auto& [key, size] : disk.BlocksIn(segment, kStepBlocks)) {
    total_bytes += size;
    if (total_bytes > kStepBytes) break;
    const auto bytes = disk.ReadOrErase(key, size, scratch.bytes());
    if (!bytes) return false;
    const auto kept = std::make_shared<const std::string>(bytes->data(), bytes->size());
    copies.push_back({key, {kept, *kept}});
  }
  return true;
}

}  // namespace

Mover::Mover(std::span<const std::unique_ptr<Disk>> disks, Ledger& ledger, Clock& clock)
    : disks_(disks), ledger_(ledger), clock_(clock) {
  if (disks.size() > 1) thread_ = std::jthread([this] { Run(); });
}

Mover::~Mover() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  wake_.NotifyOne();
}

void Mover::Reconsider() {
  const MutexLock lock(mutex_);
  wake_.NotifyOne();
}

void Mover::Remove(const std::function<void()>& queue_removals) {
  const MutexLock lock(mutex_);
  ++removals_;
  queue_removals();
}

void Mover::Run() {
  for (;;) {
    const absl::Time began = Clock::Real().Now();
    const std::uint64_t owners = ledger_.revision();
    const bool searched = EraseSomeDuplicates();
    const std::optional<Move> move = ChooseMove(TakeStock(), clock_.Now());
    if (move && !Step(*move))
      set_back_[{move->from, move->owner}] = Clock::Real().Now() + kRetryAfter;
    // Resting for as long as it worked leaves the disks to readers at least half of the time.
    const absl::Duration rest = move || searched ? Clock::Real().Now() - began : kLookEvery;
    const MutexLock lock(mutex_);
    if (!stopping_ && ledger_.revision() == owners) wake_.WaitFor(mutex_, rest);
    if (stopping_) return;
  }
}

std::vector<Stock> Mover::TakeStock() {
  std::erase_if(set_back_, [](const auto& entry) { return entry.second <= Clock::Real().Now(); });
  std::vector<Stock> stocks;
  stocks.reserve(disks_.size());
  for (const auto& disk : disks_) {
    const std::size_t position = stocks.size();
    std::vector<Stock::Lot>& lots = stocks.emplace_back(disk->TakeStock()).lots;
    std::erase_if(lots, [&](const Stock::Lot& lot) {
      return set_back_.contains({position, lot.owner.name});
    });
    for (Stock::Lot& lot : lots) {
      const Ledger::Account account = ledger_.Get(lot.owner.name);
      if (!account.owner.name.empty()) lot.owner = account.owner;
      lot.last_use = std::max(lot.last_use, account.last_use);
    }
  }
  return stocks;
}

bool Mover::EraseSomeDuplicates() {
  if (!search_) {
    std::uint64_t recoveries = 0;
    for (const auto& disk : disks_) recoveries += disk->Recoveries();
    if (std::exchange(recoveries_, recoveries) == recoveries) return false;
    for (const auto& disk : disks_) disk->Flush();  // Copies may still be queued.
    search_ = BlockKey();
  }
  Duplicates duplicates = FindDuplicates(disks_, *search_, kStepBlocks, kStepBytes);
  search_ = duplicates.next;
  for (std::size_t disk = 0; disk < disks_.size(); ++disk) {
    if (duplicates.by_disk[disk].empty()) continue;
    ++departures_;
    disks_[disk]->Erase(std::move(duplicates.by_disk[disk]));
    disks_[disk]->Flush();
  }
  return true;
}

bool Mover::Step(const Move& move) {
  Disk& from = *disks_[move.from];
  Disk& to = *disks_[move.to];
  std::uint64_t removals = 0;
  {
    const MutexLock lock(mutex_);
    removals = removals_;
  }
  from.Flush();  // Earlier removals are done before the blocks are read.
  if (!ledger_.Excuse(move.owner)) return false;
  std::vector<Copy> copies;
  // One bad block is passed over. A second so soon may be the disk, which is then left alone.
  bool go_on = true;
  if (!ReadSome(from, move.segment, copies)) {
    const absl::Time now = Clock::Real().Now();
    go_on = std::exchange(last_unreadable_, now) + kRetryAfter <= now;
    if (copies.empty()) return go_on;
  }
  {
    const MutexLock lock(mutex_);  // Later ones are queued behind the copies.
    if (removals_ != removals) return true;
    for (Copy& copy : copies) {
      to.Write(copy.key, std::move(copy.block), move.owner, {.reach = move.reach, .moved = true},
               [&copy](const absl::Status& status) { copy.landed = status.ok(); });
    }
  }
  to.Flush();

  std::vector<BlockKey> landed;
  for (const Copy& copy : copies) {
    if (copy.landed) landed.push_back(copy.key);
  }
  if (landed.empty()) return false;
  const bool whole = go_on && landed.size() == copies.size();
  const BlockKey last = landed.back();
  ++departures_;
  from.Erase(std::move(landed));
  from.Flush();
  return whole && !from.Contains(last);  // Even erasing takes room, in the map.
}

}  // namespace warmset::store
