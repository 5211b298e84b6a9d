#include "csi/node/plugin.h"

#include <optional>
#include <thread>

#include "base/metrics/service.h"
#include "csi/node/controller_client.h"
#include "csi/node/kubelet.h"
#include "csi/node/watchdog.h"

namespace warmset::csi {
namespace {

metrics::Families PluginMetrics(const fuse::Holder& holder, DesiredStateSync& state_sync,
                                const metrics::OutcomeCounters& calls) {
  metrics::Families families;
  const metrics::Series series(families);
  const DesiredStateSync::Links links = state_sync.GetLinks();
  series.Gauge("plugin_controller_up", links.controller,
               "1 while the plugin reaches the controller.");
  series.Gauge("plugin_sidecar_up", links.sidecar,
               "1 while the node's sidecar answers the plugin.");
  series.Gauge("plugin_mounts", holder.GetView().connections.size(), "FUSE mounts on the node.");
  calls.AddTo(series, "plugin_calls_total", "Kubelet's calls to mount and unmount volumes.");
  return families;
}

}  // namespace

absl::Status RunPlugin(const PluginOptions& options, const std::stop_token& stop) {
  Clock& clock = Clock::Real();
  ASSIGN_OR_RETURN(const auto api, kube::Api::InCluster());
  ASSIGN_OR_RETURN(const auto holder,
                   fuse::Holder::Join(options.run_directory, fuse::Holder::Role::kPlugin));
  const std::string control_address = fuse::ControlAddress(options.run_directory);
  DesiredStateSync state_sync(*holder);
  Mounter mounter(*holder, state_sync, control_address, options.selinux_context);
  Watchdog watchdog(*holder, state_sync, clock, control_address, options.abort_after);

  metrics::OutcomeCounters calls;
  std::optional<metrics::Service> metrics;
  if (!options.metrics_address.empty()) {
    metrics.emplace(options.metrics_address, [&](const std::stop_token&) {
      return PluginMetrics(*holder, state_sync, calls);
    });
  }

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
                          mounter, calls, done);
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
