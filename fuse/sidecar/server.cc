#include "fuse/sidecar/server.h"

#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <optional>

#include "base/files.h"
#include "base/metrics/service.h"
#include "cache/db/database.h"
#include "cache/manager/manager.h"
#include "fuse/mount/holder.h"
#include "fuse/sidecar/control_service.h"
#include "fuse/sidecar/fuse_mounts.h"
#include "fuse/sidecar/memory_pressure.h"
#include "fuse/sidecar/metrics.h"
#include "fuse/sidecar/sessions.h"

namespace warmset::sidecar {
namespace {

constexpr absl::Duration kReconcileInterval = absl::Seconds(2);
constexpr absl::Duration kMaintenanceInterval = absl::Milliseconds(500);
constexpr absl::Duration kMemoryInterval = absl::Seconds(1);
constexpr absl::Duration kTrimInterval = absl::Seconds(10);

manager::Manager::Options ManagerOptions(const handover::ServerSetup& setup) {
  return {
      .config_yaml = setup.config_yaml(),
      .state_directory = setup.state_folder(),
      .memory_directory = setup.memory_folder(),
      .cache_bytes = setup.cache_bytes(),
      .on_host = setup.on_host(),
      .peer_address = setup.peer_address(),
      .server_restarts = setup.restarts(),
      .state_keep_free = KeepFree::Parse(setup.state_keep_free()).value_or(KeepFree()),
      // The other half is for threads, connections and the program itself.
      .max_memory_bytes = setup.short_of_memory() ? setup.memory_request_bytes() / 2 : UINT64_MAX};
}

// Returns false if `stop` is requested first.
bool WaitForBudgetChange(const handover::ServerSetup& setup, const std::stop_token& stop) {
  MemoryPressure pressure(setup.memory_request_bytes(), setup.short_of_memory());
  while (Clock::Real().SleepFor(kMemoryInterval, stop)) {
    const auto sample = MemoryPressure::Sample::Parse(ReadFile("/proc/meminfo").value_or(""),
                                                      ReadFile("/proc/self/status").value_or(""));
    if (pressure.ShouldChangeBudget(sample, Clock::Real().Now())) return true;
  }
  return false;
}

}  // namespace

absl::Status RunServer(Fd supervisor) {
  const Channel updates(std::move(supervisor));
  std::vector<Fd> fds;  // The last is the serving lock, which stays open until we exit.
  ASSIGN_OR_RETURN(const auto setup,
                   updates.Receive<handover::ServerSetup>(absl::InfiniteDuration(), &fds));
  if (fds.size() != 3) return absl::InternalError("the supervisor sent too few descriptors");

  Database::ExitOnDamage();
  FuseMounts mounts{Channel(std::move(fds[1]))};
  ASSIGN_OR_RETURN(const auto cache, manager::Manager::Open(ManagerOptions(setup), mounts));
  Sessions sessions(mounts, cache->volumes(), cache->layers(),
                    setup.own_replay() ? fuse::Replay::kJournal : fuse::Replay::kAuto);
  const ControlService control(std::move(fds[0]), cache->volumes(), cache->reporter());
  std::optional<metrics::Service> metrics;
  if (!setup.metrics_address().empty()) {
    metrics.emplace(setup.metrics_address(), [&](const std::stop_token& stop) {
      return ToMetrics(cache->reporter().Report(/*exact=*/false, stop));
    });
  }

  // A host's only holder names all its mounts in the first update.
  std::atomic<bool> knows_all_mounts = false;
  const auto erase_ended_layers = [&] {
    cache->layers().EraseEnded([&] { return mounts.LiveIds(); }, knows_all_mounts);
  };

  ThreadGroup timers;
  timers.Spawn([&](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kReconcileInterval, stop)) erase_ended_layers();
  });
  timers.Spawn([&](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kReconcileInterval, stop)) sessions.Reconcile();
  });
  timers.Spawn([&](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kMaintenanceInterval, stop)) cache->maintenance().RunOnce(stop);
  });
  // Without trimming, each malloc arena stays at the peak size that block buffers gave it.
  timers.Spawn([&](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kTrimInterval, stop)) {
      cache->TrimMemory();
      malloc_trim(0);
    }
  });
  // The budget is fixed for the life of a server, and a restart pauses reads only briefly.
  if (setup.memory_request_bytes() > 0) {
    timers.Spawn([&](const std::stop_token& stop) {
      if (WaitForBudgetChange(setup, stop)) std::_Exit(kChangeBudgetExitCode);
    });
  }

  for (absl::StatusOr<fuse::HolderUpdate> received;
       (received = fuse::ReceiveHolderUpdate(updates)).ok();) {
    // Add the mounts first, because a volume checks whether it is mounted when it opens.
    mounts.Add(received->new_connections);
    knows_all_mounts = setup.on_host();
    cache->volumes().Apply(received->summary.desired());
    sessions.Reconcile();
  }
  // Requests are still served while the store flushes. Our successor replays those that are in
  // flight when we exit.
  cache->Flush();
  if (setup.on_host()) erase_ended_layers();
  std::_Exit(0);
}

}  // namespace warmset::sidecar
