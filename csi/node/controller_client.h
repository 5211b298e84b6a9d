#pragma once

#include <stop_token>
#include <string>

#include "csi/kube/api.h"
#include "csi/node/desired_state_sync.h"

namespace warmset::csi {

struct ControllerClientOptions {
  std::string controller;  // "host:port". The host is also the name in its certificate.
  std::string name_space;
  std::string authority;   // The ConfigMap that publishes the CA certificate.
  std::string token_path;  // A token bound to this pod, with the controller as its audience.
};

// Sends the updates of `state_sync` to the controller, and applies the controller's assignments,
// until `stop`.
//
// Every connection starts from scratch: it dials the Service, trusts the currently published CA,
// and uses a key and a certificate that are seconds old. Reconnecting therefore handles certificate
// renewal, a new CA, a new leader and a lost controller alike.
void RunControllerClient(const ControllerClientOptions& options, kube::Api& api,
                         DesiredStateSync& state_sync, const std::stop_token& stop);

}  // namespace warmset::csi
