#include "cache/store/mover.h"

#include <algorithm>

#include "cache/store/duplicates.h"

namespace warmset::store {
namespace {

constexpr std::size_t kStepBytes = 4 << 20;
constexpr std::size_t kStepBlocks = 1024;
constexpr absl::Duration kPollInterval = absl::Milliseconds(500);
// Long enough that repeated reads of bad sectors do not take the disk offline.
constexpr absl::Duration kRetryAfter = absl::Seconds(10);

struct Copy {
  BlockKey key;
  SharedBytes block;
  bool written = false;
};

// Adds the first blocks of a segment to `copies`. False if it stopped at an unreadable block.
bool ReadSome(Disk& disk, SegmentId segment, std::vector<Copy>& copies) {
  PageBuffer scratch(Store::ScratchBytes(kBlockBytes));
  std::size_t total_bytes = 0;
  for (const auto& [key, size] : disk.BlocksIn(segment, kStepBlocks)) {
    total_bytes += size;
    if (total_bytes > kStepBytes) break;
    const auto bytes = disk.ReadOrErase(key, size, scratch.bytes());
    if (!bytes) return false;
    const auto backing = std::make_shared<const std::string>(bytes->data(), bytes->size());
    copies.push_back({key, {backing, *backing}});
  }
  return true;
}

}  // namespace

Mover::Mover(std::span<const std::unique_ptr<Disk>> disks, AccountTable& accounts, Clock& clock)
    : disks_(disks), accounts_(accounts), clock_(clock) {
  if (disks.size() > 1) thread_ = std::jthread([this] { Run(); });
}

Mover::~Mover() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  wake_.NotifyOne();
}

void Mover::Wake() {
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
    const absl::Time start = Clock::Real().Now();
    const std::uint64_t owners_revision = accounts_.revision();
    const bool scanned = EraseSomeDuplicates();
    const std::optional<Move> move = ChooseMove(GetUsage(), clock_.Now());
    if (move && !Step(*move))
      retry_at_[{move->from, move->owner}] = Clock::Real().Now() + kRetryAfter;
    // Sleep for as long as the work took, so the mover uses the disks at most half of the time.
    const absl::Duration delay = move || scanned ? Clock::Real().Now() - start : kPollInterval;
    const MutexLock lock(mutex_);
    if (!stopping_ && accounts_.revision() == owners_revision) wake_.WaitFor(mutex_, delay);
    if (stopping_) return;
  }
}

std::vector<DiskUsage> Mover::GetUsage() {
  std::erase_if(retry_at_, [](const auto& entry) { return entry.second <= Clock::Real().Now(); });
  std::vector<DiskUsage> usages;
  usages.reserve(disks_.size());
  for (const auto& disk : disks_) {
    const std::size_t position = usages.size();
    std::vector<DiskUsage::OwnerData>& owners = usages.emplace_back(disk->GetUsage()).owners;
    std::erase_if(owners, [&](const DiskUsage::OwnerData& data) {
      return retry_at_.contains({position, data.owner.name});
    });
    for (DiskUsage::OwnerData& data : owners) {
      const AccountTable::Account account = accounts_.Get(data.owner.name);
      if (!account.owner.name.empty()) data.owner = account.owner;
      data.last_use = std::max(data.last_use, account.last_use);
    }
  }
  return usages;
}

bool Mover::EraseSomeDuplicates() {
  if (!duplicate_cursor_) {
    std::uint64_t recoveries = 0;
    for (const auto& disk : disks_) recoveries += disk->Recoveries();
    if (std::exchange(recoveries_, recoveries) == recoveries) return false;
    for (const auto& disk : disks_) disk->Flush();  // Copies may still be queued.
    duplicate_cursor_ = BlockKey();
  }
  Duplicates duplicates = FindDuplicates(disks_, *duplicate_cursor_, kStepBlocks, kStepBytes);
  duplicate_cursor_ = duplicates.next;
  for (std::size_t disk = 0; disk < disks_.size(); ++disk) {
    if (duplicates.by_disk[disk].empty()) continue;
    ++relocations_;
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
  from.Flush();  // Complete earlier removals before reading the blocks.
  if (!accounts_.AllowOverBudget(move.owner)) return false;
  std::vector<Copy> copies;
  // Skip one unreadable block. A second within kRetryAfter suggests a failing disk, so back off.
  bool keep_going = true;
  if (!ReadSome(from, move.segment, copies)) {
    const absl::Time now = Clock::Real().Now();
    keep_going = std::exchange(last_unreadable_, now) + kRetryAfter <= now;
    if (copies.empty()) return keep_going;
  }
  {
    const MutexLock lock(mutex_);  // Later removals are queued behind the copies.
    if (removals_ != removals) return true;
    for (Copy& copy : copies) {
      to.Write(copy.key, std::move(copy.block), move.owner, {.scope = move.scope, .moved = true},
               [&copy](const absl::Status& status) { copy.written = status.ok(); });
    }
  }
  to.Flush();

  std::vector<BlockKey> written;
  for (const Copy& copy : copies) {
    if (copy.written) written.push_back(copy.key);
  }
  if (written.empty()) return false;
  const bool complete = keep_going && written.size() == copies.size();
  const BlockKey last = written.back();
  ++relocations_;
  from.Erase(std::move(written));
  from.Flush();
  return complete && !from.Contains(last);  // Erasing can fail: it needs space in the map.
}

}  // namespace warmset::store
