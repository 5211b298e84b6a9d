#pragma once

#include <map>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/config/config.h"
#include "base/status.h"

namespace warmset::csi {

// The flags of `warmset controller`. Its --help describes each one.
struct ControllerOptions {
  std::string name_space;
  std::string pod_name;
  std::string pod_ip;
  std::string server_name;
  std::string authority;
  std::string lease;
  std::string node_account;
  std::vector<std::string> webhooks;
  std::map<std::string, std::string> node_labels;
  std::string listen = "[::]:9443";
  std::string webhook_listen = "[::]:9444";
  std::string metrics_address;
  bool kueue = false;
  std::string run_directory = "/run/warmset";
  absl::Duration certificate_lifetime = absl::Hours(24);
  absl::Duration lease_duration = absl::Seconds(15);
  absl::Duration node_grace = absl::Minutes(2);
  absl::Duration secret_interval = absl::Seconds(30);
};

// Runs one replica of the controller until `stop`. The replica starts to listen only after it has
// listed every claim.
absl::Status RunController(const ControllerOptions& options, Config config,
                           const std::stop_token& stop);

}  // namespace warmset::csi
