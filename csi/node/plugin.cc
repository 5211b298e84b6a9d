#include "csi/node/plugin.h"

#include <thread>

#include "csi/node/controller_client.h"
#include "csi/node/kubelet.h"
#include "csi/node/watchdog.h"

namespace warmset::csi {

absl::Status RunPlugin(const PluginOptions& options, const std::stop_token& stop) {
  Clock& clock = Clock::Real();
  ASSIGN_OR_RETURN(const auto api, kube::Api::InCluster());
  ASSIGN_OR_RETURN(const auto holder,
                   fuse::Holder::Join(options.run_directory, fuse::Holder::Role::kPlugin));
  const std::string control_address = fuse::ControlAddress(options.run_directory);
  DesiredStateSync state_sync(*holder);
  Mounter mounter(*holder, state_sync, control_address);
  Watchdog watchdog(*holder, state_sync, clock, control_address, options.abort_after);

  std::jthread watchdog_thread([&](const std::stop_token& done) { watchdog.Run(done); });
  std::jthread controller_thread([&](const std::stop_token& done) {
    RunControllerClient(
        {options.controller, options.name_space, options.authority, options.token_path}, *api,
        state_sync, done);
  });

  const std::stop_source shutdown;
  const std::stop_callback on_stop(stop, [&] { shutdown.request_stop(); });
  absl::Status status;
  std::jthread kubelet_thread([&](const std::stop_token& done) {
    status = ServeKubelet({options.node_name, options.kubelet_directory, options.ready_path},
                          mounter, done);
    shutdown.request_stop();
  });
  while (clock.SleepFor(absl::Hours(1), shutdown.get_token())) {
  }
  const absl::Time deadline = clock.Now() + options.grace;
  WaitUntilSafeToExit(*holder, clock, options.grace);
  for (std::jthread* thread : {&kubelet_thread, &controller_thread, &watchdog_thread}) {
    thread->request_stop();
    thread->join();
  }
  // Check again: while the threads were stopping, the sidecar may have begun to shut down, relying
  // on this process to hold the mounts.
  WaitUntilSafeToExit(*holder, clock, deadline - clock.Now());
  return status;
}

}  // namespace warmset::csi
