#include "cache/store/account_table.h"

namespace warmset::store {
namespace {

bool IsActive(const Owner& owner) { return owner.in_use || owner.pinned; }

}  // namespace

bool AccountTable::Set(const Owner& owner) {
  const MutexLock lock(mutex_);
  Entry& account = accounts_[owner.name];
  if (IsActive(account.owner)) account.last_use = clock_.Now();
  if (account.owner.budget_bytes != owner.budget_bytes) account.over_budget_allowed = false;
  if (std::exchange(account.owner, owner) == owner) return false;
  ++revision_;
  return true;
}

AccountTable::Account AccountTable::Get(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto found = accounts_.find(name);
  if (found == accounts_.end()) return {};
  const Entry& account = found->second;
  return {.owner = account.owner,
          .held_bytes = account.HeldBytes(),
          .last_use = IsActive(account.owner) ? clock_.Now() : account.last_use,
          .over_budget_allowed = account.over_budget_allowed};
}

std::string AccountTable::TierOf(const std::string& name) const {
  const MutexLock lock(mutex_);
  const auto found = accounts_.find(name);
  return found == accounts_.end() ? "" : found->second.owner.tier;
}

bool AccountTable::TryReserve(const std::string& name, std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  Entry& account = accounts_[name];
  if (account.HeldBytes() + account.reserved_bytes + bytes > account.owner.budget_bytes)
    return false;
  account.reserved_bytes += bytes;
  return true;
}

void AccountTable::Release(const std::string& name, std::uint64_t bytes) {
  const MutexLock lock(mutex_);
  accounts_[name].reserved_bytes -= bytes;
}

bool AccountTable::AllowOverBudget(const std::string& name) {
  const MutexLock lock(mutex_);
  Entry& account = accounts_[name];
  account.over_budget_allowed |= account.HeldBytes() <= account.owner.budget_bytes;
  return account.over_budget_allowed || account.owner.pinned;
}

void AccountTable::Adjust(const std::string& name, const Health& disk, std::int64_t bytes) {
  const MutexLock lock(mutex_);
  auto& by_disk = accounts_[name].bytes_by_disk;
  by_disk[&disk] += bytes;
  if (by_disk[&disk] == 0) by_disk.erase(&disk);
}

std::uint64_t AccountTable::Entry::HeldBytes() const {
  std::uint64_t total = 0;
  for (const auto& [disk, bytes] : bytes_by_disk) total += disk->readable() ? bytes : 0;
  return total;
}

}  // namespace warmset::store
