#pragma once

#include "base/fd.h"
#include "base/status.h"

namespace warmset::sidecar {

// The main function of the server process, which a Supervisor starts and talks to over
// `supervisor`. Returns only if the server cannot start. Exits the process when the supervisor
// closes the socket or dies.
absl::Status RunServer(Fd supervisor);

}  // namespace warmset::sidecar
