#include "cache/store/store.h"

#include <algorithm>

#include "base/text.h"
#include "cache/store/disk.h"
#include "cache/store/mover.h"

namespace warmset::store {
namespace {

// Nothing is evicted while some disk has room, and nothing in use while some disk has idle data.
constexpr std::array kRounds = {Reach::kNobody, Reach::kIdle, Reach::kFairShare};

}  // namespace

Store::Store(Clock& clock) : ledger_(std::make_unique<Ledger>(clock)) {}

// A refused write moves on to another disk, so all must be idle before any goes.
Store::~Store() {
  mover_.reset();
  Flush();
}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(std::span<const DiskOptions> disks,
                                                   Clock& clock) {
  return Open(disks, clock, FileSystem::Real());
}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(std::span<const DiskOptions> disks, Clock& clock,
                                                   FileSystem& files) {
  std::unique_ptr<Store> store(new Store(clock));
  for (const DiskOptions& options : disks) {
    store->disks_.push_back(std::make_unique<Disk>(options, clock, files, *store->ledger_));
  }
  for (const auto& disk : store->disks_) RETURN_IF_ERROR(disk->WaitUntilLoaded());
  store->mover_ = std::make_unique<Mover>(store->disks_, *store->ledger_, clock);
  return store;
}

template <typename Ask>
auto Store::Search(Ask ask) {
  using Answer = std::invoke_result_t<Ask, Disk&>;
  for (;;) {
    const std::uint64_t departures = mover_->departures();
    for (const auto& disk : disks_) {
      if (const Answer answer = ask(*disk)) return answer;
    }
    if (mover_->departures() == departures) return Answer();
  }
}

std::optional<std::span<const char>> Store::Read(const BlockKey& key, std::size_t offset,
                                                 std::size_t size, std::span<char> scratch) {
  return Search([&](Disk& disk) { return disk.Read(key, offset, size, scratch); });
}

bool Store::Contains(const BlockKey& key) {
  return Search([&](Disk& disk) { return disk.Contains(key); });
}

void Store::Write(const BlockKey& key, SharedBytes block, const std::string& owner,
                  std::function<void(absl::Status)> done) {
  if (block.bytes.empty() || block.bytes.size() > kBlockBytes) {
    done(Error(Code::kInvalidArgument, "a block has {} bytes, and must have 1 to {}",
               block.bytes.size(), kBlockBytes));
    return;
  }
  // A lone disk needs only the last round.
  Offer(disks_.size() == 1 ? kRounds.size() - 1 : 0, key, std::move(block), owner, absl::OkStatus(),
        std::move(done));
}

void Store::Offer(std::size_t turn, const BlockKey& key, SharedBytes block,
                  const std::string& owner, absl::Status refusal,
                  std::function<void(absl::Status)> done) {
  const std::string tier = ledger_->TierOf(owner);
  const std::size_t turns = kRounds.size() * disks_.size();
  while (turn < turns && !Suits(disks_[turn % disks_.size()]->options(), tier)) ++turn;
  if (turn == turns) {
    if (refusal.ok()) {
      refusal = Error(Code::kResourceExhausted, Reason::kNoRoom, "this node has no cache disk{}",
                      tier.empty() ? "" : " in the tier " + Quote(tier));
    }
    block = {};
    done(std::move(refusal));
    return;
  }

  if (disks_.size() > 1) {
    done = [=, this, done = std::move(done)](absl::Status status) mutable {
      if (status.ok()) {
        block = {};
        done(std::move(status));
        return;
      }
      // A disk that is set aside may come back, which is more worth telling than that one is full.
      Offer(turn + 1, key, std::move(block), owner,
            absl::IsUnavailable(refusal) ? refusal : std::move(status), std::move(done));
    };
  }
  disks_[turn % disks_.size()]->Write(key, std::move(block), owner,
                                      {.reach = kRounds.at(turn / disks_.size())}, std::move(done));
}

void Store::Flush() {
  // It follows a refused write from disk to disk.
  for (std::size_t round = disks_.size() > 1 ? kRounds.size() : 1; round > 0; --round) {
    for (const auto& disk : disks_) disk->Flush();
  }
}

void Store::Erase(std::vector<BlockKey> keys) {
  std::ranges::sort(keys);  // Neighbours share the map's pages.
  mover_->Remove([&] {
    for (const auto& disk : disks_) disk->Erase(keys);
  });
}

void Store::SetOwner(const Owner& owner) {
  if (!ledger_->Set(owner)) return;
  for (const auto& disk : disks_) disk->Reconsider();
  mover_->Reconsider();
}

void Store::Evict(const std::string& owner) {
  if (disks_.size() > 1) Flush();  // Or an earlier write could reach a disk after its eviction.
  mover_->Remove([&] {
    for (const auto& disk : disks_) disk->StartEvicting(owner);
  });
  Flush();
}

void Store::SetOverhead(const std::string& path, std::uint64_t bytes) {
  for (const auto& disk : disks_) {
    if (disk->options().path == path) disk->SetOverhead(bytes);
  }
}

void Store::Reclaim(const std::string& path, std::uint64_t bytes) {
  for (const auto& disk : disks_) {
    if (disk->options().path == path) disk->Reclaim(bytes);
  }
}

std::uint64_t Store::Revision() const {
  std::uint64_t revision = 0;
  for (const auto& disk : disks_) revision += disk->Revision();
  return revision;
}

std::uint64_t Store::LossRevision() const {
  std::uint64_t revision = 0;
  for (const auto& disk : disks_) revision += disk->LossRevision();
  return revision;
}

std::uint64_t Store::OwnersRevision() const { return ledger_->revision(); }

Store::Room Store::RoomOf(const std::string& owner) const {
  const Ledger::Account account = ledger_->Get(owner);
  std::uint64_t most = 0;
  for (const auto& disk : disks_) {
    if (!Suits(disk->options(), account.owner.tier)) continue;
    most += std::min(disk->Report().capacity_bytes, account.owner.budget_bytes - most);
  }
  return {.max_bytes = most, .left_bytes = most - std::min(account.held_bytes, most)};
}

std::vector<DiskReport> Store::Report() const {
  std::vector<DiskReport> reports;
  reports.reserve(disks_.size());
  for (const auto& disk : disks_) reports.push_back(disk->Report());
  return reports;
}

}  // namespace warmset::store
