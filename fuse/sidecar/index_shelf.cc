#include "fuse/sidecar/index_shelf.h"

#include <sys/stat.h>

#include <filesystem>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/units.h"

namespace warmset::sidecar {
namespace {

// With less, a new index would most likely run out of room in its first listing.
constexpr std::uint64_t kLeastFreeBytes = 16 * kMiB;

// The time of a claim is kept to within this, so that the disk is not written at every look.
constexpr absl::Duration kClaimedGrain = absl::Seconds(10);

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

}  // namespace

absl::StatusOr<std::unique_ptr<index::Index>> IndexShelf::Open(const std::string& id,
                                                               const std::string& reach,
                                                               bool mounted) const {
  if (!Exists(in_memory_ + id)) {
    auto index = OpenOnDisk(id, reach, mounted);
    // These two are about the index, and not the disk.
    if (index.ok() || absl::IsFailedPrecondition(index.status()) ||
        absl::IsUnavailable(index.status())) {
      return index;
    }
    LogWarning("{}; keeping the index of {} in memory", Message(index.status()), id);
  }
  return index::Index::Open(in_memory_ + id, mounted);
}

absl::StatusOr<std::unique_ptr<index::Index>> IndexShelf::OpenOnDisk(const std::string& id,
                                                                     const std::string& reach,
                                                                     bool mounted) const {
  if (!Exists(on_disk_ + id)) {
    const absl::Status made = MakeFolders(on_disk_ + id);
    if (!made.ok()) return absl::InternalError(made.message());
    std::error_code error;
    if (std::filesystem::space(on_disk_, error).available < kLeastFreeBytes) {
      return Error(Code::kResourceExhausted, "the disk under {} is full", on_disk_);
    }
  }
  ASSIGN_OR_RETURN(auto index, index::Index::Open(on_disk_ + id, mounted));
  // With the slash, one reach covers another just if it is a prefix of it.
  const std::string text = reach + "/";
  if (ReadFile(ReachFile(id)).value_or("") != text) ReplaceFile(ReachFile(id), text).IgnoreError();
  return index;
}

void IndexShelf::Close(const std::string& id) const { RemoveTree(in_memory_ + id).IgnoreError(); }

std::vector<std::string> IndexShelf::Ids() const {
  return ListFolder(on_disk_).value_or(std::vector<std::string>());
}

std::uint64_t IndexShelf::DiskBytes() const {
  std::uint64_t bytes = 0;
  for (const std::string& id : Ids()) bytes += AllocatedBytes(on_disk_ + id);
  return bytes;
}

std::vector<std::string> IndexShelf::Overlapping(const std::string& id) const {
  const absl::StatusOr<std::string> ours = ReadFile(ReachFile(id));
  std::vector<std::string> ids = Ids();
  std::erase_if(ids, [&](const std::string& other) {
    const absl::StatusOr<std::string> theirs = ReadFile(ReachFile(other));
    return other == id || !ours.ok() || !theirs.ok() ||
           !(ours->starts_with(*theirs) || theirs->starts_with(*ours));
  });
  return ids;
}

void IndexShelf::NoteClaimed(const std::string& id) const {
  if (SinceClaimed(id) > kClaimedGrain) utimensat(AT_FDCWD, (on_disk_ + id).c_str(), nullptr, 0);
}

absl::Duration IndexShelf::SinceClaimed(const std::string& id) const {
  struct stat folder{};
  if (stat((on_disk_ + id).c_str(), &folder) != 0) return absl::ZeroDuration();
  return absl::Now() - absl::TimeFromTimespec(folder.st_mtim);
}

void IndexShelf::Remove(const std::string& id) const { RemoveTree(on_disk_ + id).IgnoreError(); }

}  // namespace warmset::sidecar
