#pragma once

#include <unistd.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/mutex.h"
#include "cache/index/index.h"
#include "cache/manager/volume_metadata.h"

namespace warmset::manager {

// The directories of a node's indexes, open or not, and each one's metadata. Safe to call from many
// threads, but the caller serialises Open, Close and Remove of a volume.
class IndexRegistry {
 public:
  // `memory_directory` must outlive a restart of the server.
  IndexRegistry(const std::string& state_directory, const std::string& memory_directory);

  // If the disk is full or failing, the index goes to memory, and stays there until Close.
  // See Index::Open for the rest.
  absl::StatusOr<std::unique_ptr<index::Index>> Open(const std::string& id, bool mounted);
  void Close(const std::string& id);
  void Remove(const std::string& id);

  // One for each index. That of a new index is blank, and so is one that was lost.
  std::map<std::string, VolumeMetadata> AllMetadata() const;
  VolumeMetadata MetadataOf(const std::string& id) const;
  // Those of every volume of the dataset.
  std::vector<std::string> RootsOf(const std::string& dataset_id) const;
  // Whether another volume may share cached blocks with this one.
  bool OverlapsAnother(const std::string& id) const;

  // Saves the metadata if `edit` changes it. A change that cannot be saved lasts until a restart.
  void Edit(const std::string& id, const std::function<void(VolumeMetadata&)>& edit);

  std::string InventoryPath(const std::string& id) const { return DirectoryOf(id) + "/inventory"; }
  std::string PinnedListPath(const std::string& id) const { return DirectoryOf(id) + "/pinned"; }
  bool HasPinnedList(const std::string& id) const {
    return access(PinnedListPath(id).c_str(), F_OK) == 0;
  }

  // The rest is about those on the disk.

  std::uint64_t DiskBytes() const;
  // Records that the volume's claim still exists, as its directory's modification time.
  void NoteClaimed(const std::string& id) const;
  absl::Duration SinceClaimed(const std::string& id) const;

 private:
  absl::StatusOr<std::unique_ptr<index::Index>> OpenOnDiskOrInMemory(const std::string& id,
                                                                     bool mounted) const;
  absl::StatusOr<std::unique_ptr<index::Index>> OpenOnDisk(const std::string& id,
                                                           bool mounted) const;
  std::string DirectoryOf(const std::string& id) const;
  std::string MetadataPath(const std::string& id) const { return DirectoryOf(id) + "/card"; }

  const std::string on_disk_;
  const std::string in_memory_;

  Mutex edit_mutex_;  // Taken first, so that no reader of metadata waits for the disk.
  mutable Mutex mutex_;
  std::map<std::string, VolumeMetadata> metadata_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::manager
