#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/mutex.h"
#include "cache/index/index.h"

namespace warmset::manager {

// Where a node keeps its volumes' indexes, open or not, and what it knows of each without opening
// it. Safe to call from many threads, but the caller serialises Open, Close and Remove of a volume.
class IndexRegistry {
 public:
  struct VolumeMetadata {
    std::string dataset_id;
    // For each part, its sharing scope and source with a slash at the end. So one covers another
    // just if it is a prefix of it.
    std::vector<std::string> reach;
    std::vector<std::string> roots;  // For each part, its own location. See Origin::Locate.
    std::int64_t listed_at_unix_seconds = 0;
    std::string refresh_now;  // The last value of each that was acted on.
    std::string evict_now;
    std::string listed_for;  // The selection of the standing order, once that has had its listing.
    bool given_up = false;   // Since it was last open, its claim has let go of its cached data.

    bool Overlaps(const VolumeMetadata& other) const;
    bool Covers(const VolumeMetadata& other) const;
    bool operator==(const VolumeMetadata&) const = default;
  };

  // `memory_directory` must outlive a restart of the server.
  IndexRegistry(const std::string& state_directory, const std::string& memory_directory);

  // If the disk is full or failing, the index goes to memory, and stays there until Close.
  // See Index::Open for the rest.
  absl::StatusOr<std::unique_ptr<index::Index>> Open(const std::string& id, bool mounted);
  void Close(const std::string& id);
  void Remove(const std::string& id);

  // One for each index. That of a new index is blank, and so is one that was lost.
  std::map<std::string, VolumeMetadata> Cards() const;
  VolumeMetadata CardOf(const std::string& id) const;
  // Those of any card of the dataset.
  std::vector<std::string> RootsOf(const std::string& dataset_id) const;

  // Saves the card if `edit` changes it. A change that cannot be saved lasts until a restart.
  void Edit(const std::string& id, const std::function<void(VolumeMetadata&)>& edit);

  std::string InventoryPath(const std::string& id) const { return DirectoryOf(id) + "/inventory"; }

  // The rest is about those on the disk.

  std::uint64_t DiskBytes() const;
  void NoteClaimed(const std::string& id) const;
  absl::Duration SinceClaimed(const std::string& id) const;

 private:
  absl::StatusOr<std::unique_ptr<index::Index>> OpenAnywhere(const std::string& id,
                                                             bool mounted) const;
  absl::StatusOr<std::unique_ptr<index::Index>> OpenOnDisk(const std::string& id,
                                                           bool mounted) const;
  std::string DirectoryOf(const std::string& id) const;
  std::string CardPath(const std::string& id) const { return DirectoryOf(id) + "/card"; }

  const std::string on_disk_;
  const std::string in_memory_;

  Mutex edit_mutex_;  // Taken first, so that no reader of cards waits for the disk.
  mutable Mutex mutex_;
  std::map<std::string, VolumeMetadata> cards_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::manager
