#include "cache/manager/index_limits.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "base/disk_space.h"

namespace warmset::manager {
namespace {

bool AreOnOneFileSystem(const std::string& a, const std::string& b) {
  struct stat first{};
  struct stat second{};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev;
}

}  // namespace

IndexLimits::IndexLimits(std::string state_directory, std::uint64_t keep_free_bytes,
                         const store::Store& store, const std::vector<store::DiskOptions>& disks)
    : state_directory_(std::move(state_directory)),
      keep_free_bytes_(keep_free_bytes),
      store_(store) {
  for (const store::DiskOptions& disk : disks) {
    if (disk.keep_free_bytes >= keep_free_bytes_ && AreOnOneFileSystem(disk.path, state_directory_))
      stores_on_disk_.insert(disk.path);
  }
}

void IndexLimits::SetBudgets(std::map<std::string, std::uint64_t> budgets) {
  const MutexLock lock(mutex_);
  budgets_ = std::move(budgets);
}

absl::Status IndexLimits::CheckGrowth(const std::string& id, std::uint64_t bytes,
                                      std::uint64_t added_bytes) const {
  if (bytes + added_bytes <= kAlwaysAllowedBytes) return absl::OkStatus();
  {
    const MutexLock lock(mutex_);
    const auto budget = budgets_.find(id);
    if (budget != budgets_.end() && bytes + added_bytes > budget->second) {
      return Error(
          Code::kOutOfRange, Reason::kClaimTooSmall,
          "the source has too many files: their index would exceed the {} that the volume "
          "may take on a node; expand the claim or its namespace's quota, or use a narrower source",
          FormatBytes(budget->second));
    }
  }
  if (keep_free_bytes_ == 0 || added_bytes <= RoomOnDisk()) return absl::OkStatus();
  return Error(Code::kOutOfRange, Reason::kNoRoom,
               "the source's index does not fit in {}, beside the {} that are kept free there",
               state_directory_, FormatBytes(keep_free_bytes_));
}

// A cache that keeps at least as much free gives way to the index, so its data counts as room.
std::uint64_t IndexLimits::RoomOnDisk() const {
  std::uint64_t bytes = DiskSpace::Of(state_directory_).value_or(DiskSpace()).free_bytes;
  for (const store::DiskReport& disk : store_.Report()) {
    if (stores_on_disk_.contains(disk.path)) bytes += disk.used_bytes;
  }
  return bytes - std::min(bytes, keep_free_bytes_);
}

}  // namespace warmset::manager
