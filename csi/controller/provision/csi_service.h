#pragma once

#include <memory>
#include <string>

#include "base/status.h"
#include "csi/common/listener.h"
#include "csi/controller/provision/provisioner.h"

namespace warmset::csi {

// Serves CSI to csi-provisioner and csi-resizer.
absl::StatusOr<std::unique_ptr<Listener>> ServeProvisioner(const std::string& socket_path,
                                                           Provisioner& provisioner);

}  // namespace warmset::csi
