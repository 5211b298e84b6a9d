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

// The cache sidecar's life: join the node's holders, stand by until no other sidecar serves, serve,
// and after `stop` go on serving until a successor stands by.
absl::Status RunSidecar(const SidecarOptions& options, const std::stop_token& stop);

// OK once the sidecar in this container holds the node's connections.
absl::Status CheckReady();

}  // namespace warmset::sidecar
