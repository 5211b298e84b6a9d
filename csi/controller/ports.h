#pragma once

#include <memory>
#include <string>

#include "base/status.h"
#include "csi/controller/authority.h"
#include "csi/controller/fleet.h"
#include "csi/controller/provisioner.h"

namespace warmset::csi {

// A gRPC server, which stops when this is destroyed.
class Port {
 public:
  virtual ~Port() = default;
};

// Serves proto/cluster.proto over TLS at "host:port", with the authority's files as they change.
absl::StatusOr<std::unique_ptr<Port>> ServeNodes(const std::string& address, Authority& authority,
                                                 Fleet& fleet);

// Serves CSI to csi-provisioner.
absl::StatusOr<std::unique_ptr<Port>> ServeProvisioner(const std::string& socket_path,
                                                       Provisioner& provisioner);

}  // namespace warmset::csi
