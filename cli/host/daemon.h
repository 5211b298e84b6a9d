#pragma once

// The two ways in which a mount that runs unattended says that it is up.

#include <functional>

#include "base/status.h"

namespace warmset::cli {

// Tells systemd that this service is ready, if it is one; see sd_notify(3).
absl::Status NotifyReady();

// Calls `ready` once, on the thread that it was called on, unless it fails first.
using Service = std::function<absl::Status(const std::function<absl::Status()>& ready)>;

// Runs `service` in a process of its own, with its standard error going to syslog, and returns
// true once it is ready. If it ends instead, all that it said is printed. If the caller dies
// meanwhile, it gets SIGTERM. Call this before any thread is started; it takes standard input.
absl::StatusOr<bool> StartDaemon(const Service& service);

}  // namespace warmset::cli
