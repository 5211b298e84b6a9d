#pragma once

#include <map>
#include <stop_token>
#include <string>

#include "base/clock.h"
#include "csi/node/desired_state_sync.h"
#include "fuse/mount/holder.h"

namespace warmset::csi {

// Monitors the node's sidecar and forwards its reports. Aborts a mount that has not been served for
// `abort_after`, so that its readers get errors instead of hanging forever.
class Watchdog {
 public:
  Watchdog(fuse::Holder& holder, DesiredStateSync& state_sync, Clock& clock,
           std::string control_address, absl::Duration abort_after);

  void Run(const std::stop_token& stop);

  // False if the server gave no report.
  bool Check(const std::stop_token& stop = {});

 private:
  absl::Status Abort(const fuse::Connection& connection);

  fuse::Holder& holder_;
  DesiredStateSync& state_sync_;
  Clock& clock_;
  const std::string control_address_;
  const absl::Duration abort_after_;
  absl::Time last_report_ = absl::InfinitePast();
  std::map<std::string, absl::Time> last_healthy_;  // By connection.
};

// Call at shutdown. Returns once no mount depends on this process, or after `grace`.
void WaitUntilSafeToExit(fuse::Holder& holder, Clock& clock, absl::Duration grace);

}  // namespace warmset::csi
