#include "cache/manager/index_registry.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "absl/time/clock.h"
#include "base/config/units.h"
#include "base/files.h"
#include "base/log.h"
#include "cache/db/database.h"

namespace warmset::manager {
namespace {

// With less, a new index would most likely run out of room in its first listing.
constexpr std::uint64_t kMinFreeBytes = 16 * kMiB;

// The time of a claim is kept to within this, so that the disk is not written at every call.
constexpr absl::Duration kClaimedTimePrecision = absl::Seconds(10);

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::vector<std::string> NamesIn(const std::string& directory) {
  return ListDirectory(directory).value_or(std::vector<std::string>());
}

}  // namespace

IndexRegistry::IndexRegistry(const std::string& state_directory,
                             const std::string& memory_directory)
    : on_disk_(state_directory + "/index/"), in_memory_(memory_directory + "/index/") {
  for (const std::string& directory : {on_disk_, in_memory_}) {
    for (const std::string& id : NamesIn(directory)) {
      metadata_[id] = VolumeMetadata::Decode(ReadFile(MetadataPath(id)).value_or(""));
    }
  }
}

absl::StatusOr<std::unique_ptr<index::Index>> IndexRegistry::Open(const std::string& id,
                                                                  bool mounted) {
  ASSIGN_OR_RETURN(auto index, OpenOnDiskOrInMemory(id, mounted));
  const MutexLock lock(mutex_);
  metadata_.try_emplace(id);
  return index;
}

absl::StatusOr<std::unique_ptr<index::Index>> IndexRegistry::OpenOnDiskOrInMemory(
    const std::string& id, bool mounted) const {
  if (!Exists(in_memory_ + id)) {
    auto index = OpenOnDisk(id, mounted);
    // These two are about the index, and not the disk.
    if (index.ok() || IsNewerFormat(index.status()) || IsInUse(index.status())) return index;
    LogWarning("{}; keeping the index of {} in memory", Message(index.status()), id);
  }
  return index::Index::Open(in_memory_ + id, mounted);
}

absl::StatusOr<std::unique_ptr<index::Index>> IndexRegistry::OpenOnDisk(const std::string& id,
                                                                        bool mounted) const {
  if (!Exists(on_disk_ + id)) {
    RETURN_IF_ERROR(MakeDirectories(on_disk_ + id));
    std::error_code error;
    if (std::filesystem::space(on_disk_, error).available < kMinFreeBytes) {
      return Error(Code::kResourceExhausted, "the disk under {} is full", on_disk_);
    }
  }
  return index::Index::Open(on_disk_ + id, mounted);
}

void IndexRegistry::Close(const std::string& id) {
  RemoveTree(in_memory_ + id).IgnoreError();
  if (!Exists(on_disk_ + id)) Remove(id);
}

void IndexRegistry::Remove(const std::string& id) {
  RemoveTree(DirectoryOf(id)).IgnoreError();
  const MutexLock lock(mutex_);
  metadata_.erase(id);
}

std::map<std::string, VolumeMetadata> IndexRegistry::AllMetadata() const {
  const MutexLock lock(mutex_);
  return metadata_;
}

VolumeMetadata IndexRegistry::MetadataOf(const std::string& id) const {
  const MutexLock lock(mutex_);
  const auto found = metadata_.find(id);
  return found == metadata_.end() ? VolumeMetadata() : found->second;
}

std::vector<std::string> IndexRegistry::RootsOf(const std::string& dataset_id) const {
  const MutexLock lock(mutex_);
  std::vector<std::string> roots;
  for (const auto& [id, metadata] : metadata_) {
    if (metadata.dataset_id == dataset_id)
      roots.insert(roots.end(), metadata.roots.begin(), metadata.roots.end());
  }
  return roots;
}

bool IndexRegistry::OverlapsAnother(const std::string& id) const {
  const MutexLock lock(mutex_);
  const auto own = metadata_.find(id);
  return own != metadata_.end() && std::ranges::any_of(metadata_, [&](const auto& other) {
           return other.first != id && other.second.Overlaps(own->second);
         });
}

void IndexRegistry::Edit(const std::string& id, const std::function<void(VolumeMetadata&)>& edit) {
  const MutexLock editing(edit_mutex_);
  std::string bytes;
  {
    const MutexLock lock(mutex_);
    const auto found = metadata_.find(id);
    if (found == metadata_.end()) return;
    edit(found->second);
    bytes = found->second.Encode();
  }
  // Compared with the file, which goes when a damaged index is started afresh.
  const std::string path = MetadataPath(id);
  if (ReadFile(path).value_or("") == bytes) return;
  // Replacing the file must not count as NoteClaimed.
  const std::string directory = DirectoryOf(id);
  std::error_code error;
  const auto claimed_at = std::filesystem::last_write_time(directory, error);
  ReplaceFile(path, bytes).IgnoreError();
  if (!error) std::filesystem::last_write_time(directory, claimed_at, error);
}

std::string IndexRegistry::DirectoryOf(const std::string& id) const {
  return (Exists(in_memory_ + id) ? in_memory_ : on_disk_) + id;
}

std::uint64_t IndexRegistry::DiskBytes() const {
  std::uint64_t bytes = 0;
  for (const std::string& id : NamesIn(on_disk_)) bytes += AllocatedBytes(on_disk_ + id);
  return bytes;
}

void IndexRegistry::NoteClaimed(const std::string& id) const {
  if (SinceClaimed(id) > kClaimedTimePrecision)
    utimensat(AT_FDCWD, (on_disk_ + id).c_str(), nullptr, 0);
}

absl::Duration IndexRegistry::SinceClaimed(const std::string& id) const {
  struct stat directory{};
  if (stat((on_disk_ + id).c_str(), &directory) != 0) return absl::ZeroDuration();
  return absl::Now() - absl::TimeFromTimespec(directory.st_mtim);
}

}  // namespace warmset::manager
