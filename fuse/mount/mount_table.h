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
  bool writable = false;  // Of the file system. This mount of it may still be read-only.
  bool whole = true;      // False for a bind mount of a subdirectory.
};

// The warmset mounts in this process's mount namespace, oldest first. The mount table is the only
// reliable source: a stat could hang, and a state file could be out of date.
absl::StatusOr<std::vector<MountEntry>> ListMounts();

// The topmost warmset mount at `path`. Symbolic links in the parent directories are resolved, but
// `path` itself is never accessed.
absl::StatusOr<std::optional<MountEntry>> FindMount(const std::string& path);

// The warmset mounts in the text of /proc/self/mountinfo.
std::vector<MountEntry> ParseMountTable(std::string_view mountinfo);

}  // namespace warmset::fuse
