#include "base/disk_space.h"

#include <sys/statvfs.h>

namespace warmset {

absl::StatusOr<DiskSpace> DiskSpace::Of(const std::string& path) {
  struct statvfs disk{};
  if (statvfs(path.c_str(), &disk) != 0) return ErrnoError("find the free space of {}", path);
  return DiskSpace{.bytes = disk.f_blocks * disk.f_frsize,
                   .free_bytes = disk.f_bavail * disk.f_frsize,
                   .inodes = disk.f_files,
                   .free_inodes = disk.f_favail};
}

}  // namespace warmset
