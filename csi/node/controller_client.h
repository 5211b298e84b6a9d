#pragma once

#include <stop_token>
#include <string>

#include "csi/kube/api.h"
#include "csi/node/desired_state_sync.h"

namespace warmset::csi {

struct ControllerClientOptions {
  std::string controller;  // "host:port". The host is also the name in its certificate.
  std::string name_space;
  std::string authority;   // The ConfigMap that publishes the authority's certificate.
  std::string token_path;  // A token that is bound to this pod, and made for the controller.
};

// Carries the state_sync's updates to the controller, and its orders back, until `stop`.
//
// Every connection starts afresh: at the Service, with the authority of the day, and with a key and
// a certificate that are seconds old. So renewal, a new authority, a new leader and a lost
// controller all come down to connecting again.
void RunControllerClient(const ControllerClientOptions& options, kube::Api& api,
                         DesiredStateSync& state_sync, const std::stop_token& stop);

}  // namespace warmset::csi
