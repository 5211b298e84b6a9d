#pragma once

#include <cstdint>
#include <string>

#include "base/status.h"

namespace warmset {

// The size of a file system, and how much of it unprivileged users can still take.
struct DiskSpace {
  // Of the file system that has `path`.
  static absl::StatusOr<DiskSpace> Of(const std::string& path);

  std::uint64_t bytes = 0;
  std::uint64_t free_bytes = 0;
  std::uint64_t inodes = 0;  // 0 if their number has no limit, as on Btrfs.
  std::uint64_t free_inodes = 0;
};

}  // namespace warmset
