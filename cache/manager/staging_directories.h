#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cache/store/store.h"

namespace warmset::manager {

// Where a node stages what is written to its volumes: beside the cache on the first disk that is
// not memory, or else in the state directory.
class StagingDirectories {
 public:
  struct Location {
    std::string directory;
    std::uint64_t keep_free_bytes = 0;
    std::string store_path;  // That of the store on the same disk, if there is one.
  };

  StagingDirectories(const std::vector<store::DiskOptions>& disks,
                     const std::string& state_directory);

  // A volume with staged files keeps its directory, even if the tiers have changed.
  Location For(const std::string& volume_id) const;

  // Erases the volume's staged files, uploaded or not.
  void Remove(const std::string& volume_id) const;

 private:
  std::vector<Location> roots_;  // Best first.
};

}  // namespace warmset::manager
