#include "cache/store/account_table.h"

namespace warmset::store {
namespace {

bool IsWanted(const Owner& owner) { return owner.in_use || owner.pinned; }

}  // namespace

bool Ledger::Set(const Owner& owner) {
  const MutexLock lock(mutex_);
  Entry& account = accounts_[owner.name];
  if (IsWanted(account.owner)) account.last_use = clock_.Now();
  if (account.owner.budget_bytes != owner.budget_bytes) account.excused = false;
  if (std::exchange(account.owner, owner) == owner) return false;
  ++revision_;
  return true;
}

Ledger::Account Ledger::Get(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto found = accounts_.find(name);
  if (found == accounts_.end()) return {};
  const Entry& account = found->second;
  return {.owner = account.owner,
          .held_bytes = account.HeldBytes(),
          .last_use = IsWanted(account.owner) ? clock_.Now() : account.last_use,
          .excused = account.excused};
}

std::string Ledger::TierOf(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto found = accounts_.find(name);
  return found == accounts_.end() ? "" : found->second.owner.tier;
}

bool Ledger::TryReserve(const std::string& name, std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  Entry& account = accounts_[name];
  if (account.HeldBytes() + account.reserved_bytes + bytes > account.owner.budget_bytes)
    return false;
  account.reserved_bytes += bytes;
  return true;
}

void Ledger::Release(const std::string& name, std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  accounts_[name].reserved_bytes -= bytes;
}

bool Ledger::Excuse(const std::string& name) {
  const MutexLock lock(mutex_);
  Entry& account = accounts_[name];
  account.excused |= account.HeldBytes() <= account.owner.budget_bytes;
  return account.excused || account.owner.pinned;
}

void Ledger::Adjust(const std::string& name, const Health& disk, std::int64_t bytes) {
  const MutexLock lock(mutex_);
  auto& by_disk = accounts_[name].bytes_by_disk;
  by_disk[&disk] += bytes;
  if (by_disk[&disk] == 0) by_disk.erase(&disk);
}

std::uint64_t Ledger::Entry::HeldBytes() const {
  std::uint64_t total = 0;
  for (const auto& [disk, bytes] : bytes_by_disk) total += disk->readable() ? bytes : 0;
  return total;
}

}  // namespace warmset::store
