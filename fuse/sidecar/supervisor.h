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

// Keeps one server process running for the connections of `holder`, and restarts it immediately
// when it dies. Also sends the server's invalidations to the kernel; fuse::Invalidate explains why.
class Supervisor {
 public:
  // `lock` ensures that only one sidecar serves. The server shares it, so it is released only when
  // both processes have exited. `control` is the server's listening socket, on which requests queue
  // during a restart.
  Supervisor(fuse::Holder& holder, handover::ServerSetup setup, Fd lock, Fd control);

  // Returns when the server has exited.
  ~Supervisor();

 private:
  void KeepRunning(const std::stop_token& stop);
  absl::StatusOr<ChildExit> RunServer(const std::stop_token& stop);
  void ReceiveInvalidations(const Channel& server, const std::stop_token& stop);
  void SendInvalidations(const handover::Invalidations& request, const Channel& replies);

  fuse::Holder& holder_;
  handover::ServerSetup setup_;
  const Fd lock_;
  const Fd control_;
  // One thread receives the server's requests, and each request gets one of its own.
  ThreadGroup invalidators_;
  std::jthread runner_;
};

}  // namespace warmset::sidecar
