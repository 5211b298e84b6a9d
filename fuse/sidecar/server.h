#pragma once

#include "base/fd.h"
#include "base/status.h"

namespace warmset::sidecar {

// The whole of the server process, which a Supervisor starts and talks to over `supervisor`. It
// returns only if it cannot start. When the supervisor hangs up or dies, it exits the process.
absl::Status RunServer(Fd supervisor);

}  // namespace warmset::sidecar
