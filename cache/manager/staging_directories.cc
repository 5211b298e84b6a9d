#include "cache/manager/staging_directories.h"

#include <algorithm>
#include <filesystem>

#include "base/config/units.h"
#include "base/files.h"

namespace warmset::manager {
namespace {

constexpr char kStagingDirectoryName[] = "warmset-staging";

// The indexes are in the state directory, and must not be left without room.
constexpr std::uint64_t kMinKeepFreeBytes = 32 * kMiB;

bool HasFiles(const std::string& directory) {
  return !ListDirectory(directory).value_or(std::vector<std::string>()).empty();
}

}  // namespace

StagingDirectories::StagingDirectories(const std::vector<store::DiskOptions>& disks,
                                       const std::string& state_directory) {
  for (const store::DiskOptions& disk : disks) {
    if (disk.only_when_named) continue;
    // Staging may use part of keepFree, so that the cache does not refill the space that it freed.
    roots_.push_back({std::filesystem::path(disk.path).replace_filename(kStagingDirectoryName),
                      std::max(disk.keep_free_bytes / 4 * 3, kMinKeepFreeBytes), disk.path});
  }
  roots_.push_back(
      {std::filesystem::path(state_directory) / kStagingDirectoryName, kMinKeepFreeBytes});
}

StagingDirectories::Location StagingDirectories::For(const std::string& volume_id) const {
  const auto used = std::ranges::find_if(
      roots_, [&](const Location& root) { return HasFiles(root.directory + "/" + volume_id); });
  Location location = used != roots_.end() ? *used : roots_.front();
  location.directory += "/" + volume_id;
  return location;
}

std::set<std::string> StagingDirectories::VolumeIds() const {
  std::set<std::string> ids;
  for (const Location& root : roots_) {
    if (const auto names = ListDirectory(root.directory); names.ok())
      ids.insert(names->begin(), names->end());
  }
  return ids;
}

void StagingDirectories::Remove(const std::string& volume_id) const {
  for (const Location& root : roots_) {
    const std::string directory = root.directory + "/" + volume_id;
    if (writing::CountUnsent(directory).files == 0) RemoveTree(directory).IgnoreError();
  }
}

}  // namespace warmset::manager
