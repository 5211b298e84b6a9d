#pragma once

#include <stop_token>
#include <thread>

#include "base/fd.h"
#include "base/net/channel.h"
#include "base/process.h"
#include "base/threads.h"
#include "fuse/mount/holder.h"
#include "proto/handover.pb.h"

namespace warmset::sidecar {

// Keeps one server process running for what `holder` holds, and restarts it at once when it dies.
// It also sends the kernel the server's invalidations; see fuse::Invalidate for why.
class Supervisor {
 public:
  // `lock` is what makes us the only one who serves. The server shares it, so it is free only when
  // both processes are gone. `control` is the socket on which the server takes requests, which
  // queue there during a restart.
  Supervisor(fuse::Holder& holder, handover::ServerSetup setup, Fd lock, Fd control);

  // Returns when the server has exited.
  ~Supervisor();

 private:
  void KeepRunning(const std::stop_token& stop);
  absl::StatusOr<ChildExit> RunServer(const std::stop_token& stop);
  void SendInvalidations(const Channel& server, const std::stop_token& stop);

  fuse::Holder& holder_;
  handover::ServerSetup setup_;
  const Fd lock_;
  const Fd control_;
  // One for each server, and perhaps one of a dead server that is still waiting in the kernel.
  ThreadGroup invalidators_;
  std::jthread runner_;
};

}  // namespace warmset::sidecar
