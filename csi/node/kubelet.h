#pragma once

#include <stop_token>
#include <string>

#include "base/metrics/counters.h"
#include "base/status.h"
#include "csi/node/mounter.h"

namespace warmset::csi {

struct KubeletOptions {
  std::string node_name;
  std::string directory;   // Kubelet's directory, mounted at the same path as on the host.
  std::string ready_path;  // A file to create once kubelet has accepted the plugin.
};

// Serves CSI to kubelet, and keeps the plugin registered, until `stop`. A restarted kubelet finds
// the sockets by itself. The sockets are recreated if one is deleted, or if kubelet rejects the
// registration.
absl::Status ServeKubelet(const KubeletOptions& options, Mounter& mounter,
                          metrics::OutcomeCounters& calls, const std::stop_token& stop);

// Converts the result of Stage or Publish for kubelet. Kubelet copies only the text into the pod's
// FailedMount Event, so an error's message becomes a ReasonedMessage.
absl::Status WithReasonInMessage(const absl::Status& mounted);

}  // namespace warmset::csi
