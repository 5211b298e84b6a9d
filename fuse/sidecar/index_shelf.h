#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cache/index/index.h"

namespace warmset::sidecar {

// Where a node keeps its volumes' indexes, open or not, and what it knows of each without opening
// it. It keeps nothing in memory. The caller serialises what it does to one volume.
class IndexShelf {
 public:
  // `memory_folder` must outlive a restart of the server.
  IndexShelf(const std::string& state_folder, const std::string& memory_folder)
      : on_disk_(state_folder + "/index/"), in_memory_(memory_folder + "/index/") {}

  // If the disk is full or failing, the index goes to memory, and stays there until Close.
  // `reach` is the volume's sharing scope and source. See Index::Open for the rest.
  absl::StatusOr<std::unique_ptr<index::Index>> Open(const std::string& id,
                                                     const std::string& reach, bool mounted) const;
  void Close(const std::string& id) const;

  // The rest is about those on the disk.

  std::vector<std::string> Ids() const;
  std::uint64_t DiskBytes() const;

  // The other volumes that may have cached bytes in common with this one.
  std::vector<std::string> Overlapping(const std::string& id) const;

  void NoteClaimed(const std::string& id) const;
  absl::Duration SinceClaimed(const std::string& id) const;

  void Remove(const std::string& id) const;

 private:
  absl::StatusOr<std::unique_ptr<index::Index>> OpenOnDisk(const std::string& id,
                                                           const std::string& reach,
                                                           bool mounted) const;
  std::string ReachFile(const std::string& id) const { return on_disk_ + id + "/reach"; }

  const std::string on_disk_;
  const std::string in_memory_;
};

}  // namespace warmset::sidecar
