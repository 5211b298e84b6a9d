#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "cache/store/store.h"
#include "cache/write/staging.h"

namespace warmset::manager {

// Where a node keeps staged files and scratch layers: beside the cache on the first disk that is
// not memory, or else in the state directory.
//
// The state directory lists the places in use, so that staged files are still found after their
// tier has been removed from the configuration.
class StagingDirectories {
 public:
  struct Location {
    std::string directory;
    std::uint64_t keep_free_bytes = 0;
    std::string store_path;  // That of the store on the same disk, if there is one.
    std::uint64_t keep_free_inodes = 0;
  };

  StagingDirectories(const std::vector<store::DiskOptions>& disks,
                     const std::string& state_directory, std::uint64_t state_keep_free_bytes = 0);

  // A volume with staged files keeps its directory, even if the tiers have changed.
  Location For(const std::string& volume_id) const;

  // The volumes that have a staging directory.
  std::set<std::string> VolumeIds() const;

  // The same for the scratch layer of a connection.
  Location ForLayer(const std::string& connection_id) const;
  // The directory of each scratch layer, with the id of its connection.
  std::map<std::string, std::string> Layers(bool first_disk_only) const;

  // Reads the volume's records, so use it only while the volume has no writer.
  writing::UnsentFiles Unsent(const std::string& volume_id) const {
    return writing::CountUnsent(For(volume_id).directory);
  }

  // Erases the volume's staging directory, unless it has unsent files.
  void Remove(const std::string& volume_id) const;

 private:
  void AddFormerRoots(const std::string& list_path);

  std::vector<Location> roots_;  // Best first.
};

}  // namespace warmset::manager
