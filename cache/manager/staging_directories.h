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
  struct Choice {
    std::string directory;
    std::uint64_t keep_free_bytes = 0;
    std::string store_path;
  };

  StagingDirectories(const std::vector<store::DiskOptions>& disks,
                     const std::string& state_directory);

  // A volume that has something staged keeps to that directory, though the tiers have changed.
  Choice For(const std::string& volume_id) const;

  void Remove(const std::string& volume_id) const;

 private:
  std::vector<Choice> roots_;  // Best first.
};

}  // namespace warmset::manager
