#pragma once

#include <sys/types.h>

#include <map>

#include "base/mutex.h"

namespace warmset::writing {

// The processes that have opened or written one file. A child that merely inherited a descriptor
// closes it too, as it starts a program or exits, and that must not send half of its parent's
// checkpoint. In doubt, everybody is an author. Safe to call from many threads.
class Authors {
 public:
  void Add(pid_t thread);  // 0 for one that is not known.
  bool Include(pid_t thread) const;

 private:
  mutable Mutex mutex_;
  std::map<pid_t, pid_t> processes_ ABSL_GUARDED_BY(mutex_);  // By thread.
  bool everybody_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace warmset::writing
