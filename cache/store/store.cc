#include "cache/store/store.h"

#include <algorithm>

#include "base/text.h"
#include "cache/store/disk.h"

namespace warmset::store {

Store::Store(Clock& clock) : ledger_(std::make_unique<Ledger>(clock)) {}

// A refused write moves on to a later disk, so all must be idle before any goes.
Store::~Store() { Flush(); }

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
  return store;
}

std::optional<std::span<const char>> Store::Read(const BlockKey& key, std::size_t offset,
                                                 std::size_t size, std::span<char> scratch) {
  for (const auto& disk : disks_) {
    if (const auto bytes = disk->Read(key, offset, size, scratch)) return bytes;
  }
  return std::nullopt;
}

bool Store::Contains(const BlockKey& key) {
  return std::ranges::any_of(disks_, [&](const auto& disk) { return disk->Contains(key); });
}

void Store::Write(const BlockKey& key, SharedBytes block, const std::string& owner,
                  std::function<void(absl::Status)> done) {
  if (block.bytes.empty() || block.bytes.size() > kBlockBytes) {
    done(Error(Code::kInvalidArgument, "a block has {} bytes, and must have 1 to {}",
               block.bytes.size(), kBlockBytes));
    return;
  }
  Offer(0, key, std::move(block), owner, absl::OkStatus(), std::move(done));
}

void Store::Offer(std::size_t position, const BlockKey& key, SharedBytes block,
                  const std::string& owner, absl::Status refusal,
                  std::function<void(absl::Status)> done) {
  const std::string tier = ledger_->TierOf(owner);
  const auto suits = [&](const std::unique_ptr<Disk>& disk) {
    return tier.empty() ? !disk->options().only_when_named : disk->options().tier == tier;
  };
  while (position < disks_.size() && !suits(disks_[position])) ++position;
  if (position == disks_.size()) {
    if (refusal.ok()) {
      refusal = Error(Code::kResourceExhausted, "this node has no cache disk{}",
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
      Offer(position + 1, key, std::move(block), owner,
            absl::IsUnavailable(refusal) ? refusal : std::move(status), std::move(done));
    };
  }
  disks_[position]->Write(key, std::move(block), owner, std::move(done));
}

void Store::Flush() {
  for (const auto& disk : disks_) disk->Flush();
}

void Store::Erase(std::vector<BlockKey> keys) {
  std::ranges::sort(keys);  // Neighbours share the map's pages.
  for (const auto& disk : disks_) disk->Erase(keys);
}

void Store::SetOwner(const Owner& owner) {
  if (!ledger_->Set(owner)) return;
  for (const auto& disk : disks_) disk->Reconsider();
}

void Store::Evict(const std::string& owner) {
  for (const auto& disk : disks_) {
    disk->StartEvicting(owner);
    disk->Flush();
  }
}

void Store::SetOverhead(const std::string& path, std::uint64_t bytes) {
  for (const auto& disk : disks_) {
    if (disk->options().path == path) disk->SetOverhead(bytes);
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

std::vector<DiskReport> Store::Report() const {
  std::vector<DiskReport> reports;
  reports.reserve(disks_.size());
  for (const auto& disk : disks_) reports.push_back(disk->Report());
  return reports;
}

}  // namespace warmset::store
