#pragma once

#include <memory>
#include <string>

#include "base/status.h"
#include "csi/common/listener.h"
#include "csi/controller/nodes/node_session_manager.h"
#include "csi/controller/webhook/authority.h"

namespace warmset::csi {

// Serves proto/cluster.proto over TLS at "host:port". Reloads the authority's files when they
// change.
absl::StatusOr<std::unique_ptr<Listener>> ServeNodes(const std::string& address,
                                                     Authority& authority,
                                                     NodeSessionManager& sessions);

}  // namespace warmset::csi
