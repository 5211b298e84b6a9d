#include "cache/manager/staging_directories.h"

#include <algorithm>
#include <filesystem>

#include "base/config/units.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "cache/manager/tiers.h"

namespace warmset::manager {
namespace {

constexpr char kStagingDirectoryName[] = "warmset-staging";
constexpr char kRootListName[] = "staging-roots";
constexpr std::string_view kLayerPrefix = ".scratch-";  // No volume's id begins with a dot.

// The indexes are in the state directory, and must not be left without room.
constexpr std::uint64_t kMinKeepFreeBytes = 32 * kMiB;

std::vector<std::string> EntriesOf(const std::string& directory) {
  return ListDirectory(directory).value_or(std::vector<std::string>());
}

bool HasFiles(const std::string& directory) { return !EntriesOf(directory).empty(); }

}  // namespace

StagingDirectories::StagingDirectories(const std::vector<store::DiskOptions>& disks,
                                       const std::string& state_directory,
                                       std::uint64_t state_keep_free_bytes) {
  const auto part_of = [](std::uint64_t kept_free) {
    return static_cast<std::uint64_t>(kStopWritesBelow * static_cast<double>(kept_free));
  };
  for (const store::DiskOptions& disk : disks) {
    if (disk.only_when_named) continue;
    // Staging may use part of keepFree, so that the cache does not refill the space that it freed.
    roots_.push_back({std::filesystem::path(disk.path).replace_filename(kStagingDirectoryName),
                      std::max(part_of(disk.keep_free_bytes), kMinKeepFreeBytes), disk.path,
                      part_of(disk.keep_free_inodes)});
  }
  roots_.push_back({std::filesystem::path(state_directory) / kStagingDirectoryName,
                    std::max(state_keep_free_bytes, kMinKeepFreeBytes)});
  AddFormerRoots(std::filesystem::path(state_directory) / kRootListName);
}

// Each path in the list ends in a NUL. A former root stays listed while it has files, or while its
// disk cannot be seen.
void StagingDirectories::AddFormerRoots(const std::string& list_path) {
  const std::string saved = ReadFile(list_path).value_or("");
  std::string list;
  for (const Location& root : roots_) list += root.directory + '\0';
  for (const std::string_view entry : Split(saved, {"\0", 1})) {
    const std::filesystem::path root(entry);
    if (entry.empty() || std::ranges::count(roots_, entry, &Location::directory) > 0) continue;
    if (!ListDirectory(root.parent_path()).ok()) {
      LogWarning(
          "{} is no longer on a tier and cannot be read; any files that are staged there "
          "are uploaded once it can",
          Printable(entry));
    } else if (std::ranges::any_of(EntriesOf(root),
                                   [&](auto& id) { return HasFiles(root / id); })) {
      roots_.push_back({root, kMinKeepFreeBytes});
    } else {
      continue;
    }
    list += root.string() + '\0';
  }
  if (list == saved) return;
  if (const absl::Status status = ReplaceFile(list_path, list); !status.ok())
    LogWarning("{}", Message(status));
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
    for (std::string& id : EntriesOf(root.directory)) {
      if (!id.starts_with(kLayerPrefix)) ids.insert(std::move(id));
    }
  }
  return ids;
}

StagingDirectories::Location StagingDirectories::ForLayer(const std::string& connection_id) const {
  return For(std::string(kLayerPrefix) + connection_id);
}

std::map<std::string, std::string> StagingDirectories::Layers(bool first_disk_only) const {
  std::map<std::string, std::string> layers;
  for (const Location& root : roots_) {
    for (const std::string& name : EntriesOf(root.directory)) {
      if (name.starts_with(kLayerPrefix))
        layers[root.directory + "/" + name] = name.substr(kLayerPrefix.size());
    }
    if (first_disk_only) break;
  }
  return layers;
}

void StagingDirectories::Remove(const std::string& volume_id) const {
  for (const Location& root : roots_) {
    const std::string directory = root.directory + "/" + volume_id;
    if (writing::CountUnsent(directory).files == 0) RemoveTree(directory).IgnoreError();
  }
}

}  // namespace warmset::manager
