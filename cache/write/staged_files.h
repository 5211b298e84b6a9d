#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "cache/volume/volume.h"
#include "cache/write/staged_file.h"
#include "cache/write/volume_index.h"

namespace warmset::writing {

using volume::Attributes;

// A volume's staged files, by inode. Safe to call from many threads.
//
// A staged file is attached while its name in the index refers to its inode. It is detached when
// another client's version takes the name. Its open descriptors go on using it, and its changes are
// still delivered, but whoever opens the name gets the other version.
class StagedFiles {
 public:
  StagedFiles(const Staging& staging, const VolumeIndex& index, volume::Volume& volume,
              Clock& clock)
      : staging_(staging), index_(index), volume_(volume), clock_(clock) {}

  // Returns null if the file is not staged.
  std::shared_ptr<StagedFile> Find(Inode file) const;
  std::vector<std::shared_ptr<StagedFile>> All() const;

  // The file's attributes, including staged changes that the index does not have yet.
  absl::StatusOr<Attributes> Stat(Inode inode) const;

  // These require the lock on the file's path.
  std::shared_ptr<StagedFile> Add(Inode file, StagedFileRecord record);
  void Drop(StagedFile& staged);
  // Gives the name to `current`, or removes it. Leaves it to another staged file that has it.
  absl::Status Detach(StagedFile& staged, const std::optional<origin::Entry>& current) const;
  // If the file is attached, gives the name back to the version that the file is based on.
  absl::Status RestoreBase(StagedFile& staged) const;

 private:
  const Staging& staging_;
  const VolumeIndex& index_;
  volume::Volume& volume_;
  Clock& clock_;

  mutable Mutex mutex_;
  std::map<Inode, std::shared_ptr<StagedFile>> files_ ABSL_GUARDED_BY(mutex_);
};

// The record of a file that has no changes yet.
StagedFileRecord RecordOf(const index::File& file);

}  // namespace warmset::writing
