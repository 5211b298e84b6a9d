#pragma once

#include "base/fd.h"
#include "base/threads.h"
#include "cache/manager/manager.h"

namespace warmset::sidecar {

// Answers node::ControlRequests from root and from our own user, each on a thread of its own.
class ControlService {
 public:
  ControlService(Fd listener, NodeCache& cache);

 private:
  const Fd listener_;
  ThreadGroup threads_;
};

}  // namespace warmset::sidecar
