#pragma once

#include <sys/types.h>

#include <map>

#include "base/mutex.h"

namespace warmset::writing {

// The processes that have opened one file for writing, or written to it. Only their close(2) starts
// an upload. A child that merely inherited the descriptor also closes it, on exec or exit, and that
// must not upload half of its parent's checkpoint. If a thread's process cannot be determined, or
// there are too many threads to track, every process counts as a writer. Safe to call from many
// threads.
class WriterProcesses {
 public:
  void Add(pid_t thread);  // 0 if the thread is unknown.
  bool Contains(pid_t thread) const;

 private:
  mutable Mutex mutex_;
  std::map<pid_t, pid_t> processes_ ABSL_GUARDED_BY(mutex_);  // By thread id.
  bool match_all_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace warmset::writing
