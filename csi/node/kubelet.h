#pragma once

#include <stop_token>
#include <string>

#include "base/status.h"
#include "csi/node/mounter.h"

namespace warmset::csi {

struct KubeletOptions {
  std::string node_name;
  std::string directory;   // Kubelet's own, which this container has at the same path as the host.
  std::string ready_path;  // Is made once kubelet has accepted the plugin.
};

// Serves CSI to kubelet, and keeps the plugin registered there, until `stop`. A restarted kubelet
// finds the sockets by itself; they are made anew if one is deleted, or if kubelet refuses them.
absl::Status ServeKubelet(const KubeletOptions& options, Mounter& mounter,
                          const std::stop_token& stop);

// The result of a Stage or a Publish, as kubelet is told it. Kubelet copies only the text into the
// pod's FailedMount Event, so an error's message becomes a ReasonedMessage.
absl::Status WithReasonInMessage(const absl::Status& mounted);

}  // namespace warmset::csi
