#pragma once

#include <stop_token>
#include <string>

#include "base/clock.h"
#include "csi/node/agenda.h"
#include "fuse/mount/holder.h"

namespace warmset::csi {

// Keeps an eye on the node's sidecar: passes on its reports, and when there has been none to serve
// the mounts for `abort_after`, fails their readers rather than leave them hung for good.
class Watchdog {
 public:
  Watchdog(fuse::Holder& holder, Agenda& agenda, Clock& clock, std::string control_address,
           absl::Duration abort_after);

  void Run(const std::stop_token& stop);

  // False if the server gave no report.
  bool Check(const std::stop_token& stop = {});

 private:
  absl::Status AbortMounts(const fuse::Holder::View& view);

  fuse::Holder& holder_;
  Agenda& agenda_;
  Clock& clock_;
  const std::string control_address_;
  const absl::Duration abort_after_;
  absl::Time last_well_;
};

// For a plugin that was told to stop. Returns once its going would end no mount, or after `grace`.
void WaitUntilDispensable(fuse::Holder& holder, Clock& clock, absl::Duration grace);

}  // namespace warmset::csi
