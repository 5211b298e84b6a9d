#pragma once

// The two ways in which an unattended mount reports that it is ready.

#include <functional>

#include "base/status.h"

namespace warmset::cli {

// Notifies systemd of readiness, if this process is a systemd service; see sd_notify(3).
absl::Status NotifyReady();

// A Service must call `ready` once, on the calling thread, unless it fails first.
using Service = std::function<absl::Status(const std::function<absl::Status()>& ready)>;

// Runs `service` in a child process, whose standard error goes to syslog. Returns true once the
// service is ready. If the child exits first, prints the child's output and returns false. If the
// caller dies before then, the child gets SIGTERM. Call this before starting any thread. It
// replaces the caller's standard input.
absl::StatusOr<bool> StartDaemon(const Service& service);

}  // namespace warmset::cli
