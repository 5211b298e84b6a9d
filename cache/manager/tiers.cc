#include "cache/manager/tiers.h"

#include <glob.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <set>

#include "base/log.h"

namespace warmset::manager {
namespace {

// For a tier that has a `keepFree`. Kubelet starts to evict pods at 5%.
constexpr std::uint64_t kKeepFreeInodePercent = 10;

std::vector<std::string> Expand(const std::vector<std::string>& patterns) {
  std::vector<std::string> paths;
  for (const std::string& pattern : patterns) {
    glob_t found{};
    glob(pattern.c_str(), 0, nullptr, &found);
    paths.insert(paths.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
  }
  return paths;
}

}  // namespace

std::string StoreDirectory(const std::string& tier_path) { return tier_path + "/warmset-store"; }

std::vector<store::DiskOptions> FindDisks(const std::vector<TierConfig>& tiers) {
  std::vector<store::DiskOptions> disks;
  std::set<std::pair<dev_t, ino_t>> taken;  // Wildcards may give a directory to two tiers.
  for (const TierConfig& tier : tiers) {
    std::set<dev_t> devices;
    for (const std::string& path : Expand(tier.paths)) {
      struct stat directory{};
      struct statfs system{};
      if (stat(path.c_str(), &directory) != 0 || !S_ISDIR(directory.st_mode) ||
          statfs(path.c_str(), &system) != 0 || devices.contains(directory.st_dev) ||
          !taken.emplace(directory.st_dev, directory.st_ino).second) {
        continue;
      }
      devices.insert(directory.st_dev);
      const std::uint64_t keep_free_bytes =
          tier.keep_free.BytesOf(system.f_blocks * system.f_bsize);
      disks.push_back(
          {.path = StoreDirectory(path),
           .tier = tier.name,
           .capacity_bytes = tier.size_bytes.value_or(store::DiskOptions().capacity_bytes),
           .keep_free_bytes = keep_free_bytes,
           .keep_free_inodes =
               keep_free_bytes > 0 ? system.f_files * kKeepFreeInodePercent / 100 : 0,
           .min_free_fraction = kEvictAllBelow,
           .only_when_named = system.f_type == TMPFS_MAGIC && tiers.size() > 1});
    }
    if (devices.empty())
      LogWarning("tier {} is unused on this node: its paths are missing or belong to another tier",
                 tier.name);
  }
  return disks;
}

}  // namespace warmset::manager
