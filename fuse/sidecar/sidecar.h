#pragma once

#include <stop_token>
#include <string>

#include "absl/time/time.h"
#include "base/status.h"
#include "proto/handover.pb.h"

namespace warmset::sidecar {

struct SidecarOptions {
  std::string run_directory;  // Shared with the node's other holders, and lost at a reboot.
  absl::Duration grace;       // How long to wait for a successor once we are told to stop.
  handover::ServerSetup setup;
};

// Runs the cache sidecar. It joins the node's holders, stands by until no other sidecar is serving,
// and then serves. After `stop`, it keeps serving until a successor is on standby.
absl::Status RunSidecar(const SidecarOptions& options, const std::stop_token& stop);

// OK once the sidecar in this container holds the node's connections.
absl::Status CheckReady();

}  // namespace warmset::sidecar
