#pragma once

#include <map>

#include "base/clock.h"
#include "base/mutex.h"
#include "cache/write/volume_index.h"

namespace warmset::writing {

// Decides how long the kernel may use a name without asking the origin again. Safe to call from
// many threads.
class NameLifetimes {
 public:
  NameLifetimes(const VolumeIndex& index, Clock& clock) : index_(index), clock_(clock) {}

  // This node has just made the file or directory.
  void NoteMade(Inode made);

  absl::Duration Of(Inode inode) const;

 private:
  const VolumeIndex& index_;
  Clock& clock_;

  mutable Mutex mutex_;
  // By directory: when this node last made it, or a name at any depth below it.
  std::map<Inode, absl::Time> written_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_sweep_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace warmset::writing
