#pragma once

#include <stop_token>
#include <string>

#include "absl/time/time.h"
#include "base/status.h"

namespace warmset::csi {

// The flags of `warmset node`. Its --help describes them.
struct PluginOptions {
  std::string node_name;
  std::string name_space;
  std::string controller;
  std::string authority;
  std::string token_path;
  std::string kubelet_directory = "/var/lib/kubelet";
  std::string run_directory = "/run/warmset";
  std::string ready_path = "/tmp/registered";
  std::string metrics_address;
  std::string selinux_context;
  absl::Duration abort_after = absl::Minutes(10);
  absl::Duration grace = absl::Seconds(55);
};

// Runs the node plugin. After `stop` it keeps running while mounts depend on it, for at most
// `grace`.
absl::Status RunPlugin(const PluginOptions& options, const std::stop_token& stop);

}  // namespace warmset::csi
