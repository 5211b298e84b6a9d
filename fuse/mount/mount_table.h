#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace warmset::fuse {

inline constexpr const char* kMountType = "fuse.warmset";

struct MountEntry {
  std::string path;
  std::string source;
  dev_t device = 0;
  uid_t owner = 0;
  bool writable = false;  // The file system is, though this mount of it may not be.
};

// Our mounts in this process's mount namespace, oldest first. The mount table is the only truth
// about what is mounted: a stat could hang, and a state file could be out of date.
absl::StatusOr<std::vector<MountEntry>> ListMounts();

// The topmost of our mounts at `path`. Links in its parents are resolved; `path` is not touched.
absl::StatusOr<std::optional<MountEntry>> FindMount(const std::string& path);

// Our mounts in the text of /proc/self/mountinfo.
std::vector<MountEntry> ParseMountTable(std::string_view mountinfo);

}  // namespace warmset::fuse
