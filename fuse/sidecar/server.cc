#include "fuse/sidecar/server.h"

#include <malloc.h>

#include <cstdlib>
#include <map>
#include <optional>

#include "base/log.h"
#include "cache/db/database.h"
#include "fuse/mount/holder.h"
#include "fuse/server/session.h"
#include "fuse/sidecar/control_service.h"
#include "fuse/sidecar/metrics_service.h"

namespace warmset::sidecar {
namespace {

constexpr absl::Duration kReconcileEvery = absl::Seconds(2);
constexpr absl::Duration kTidyEvery = absl::Milliseconds(500);
constexpr absl::Duration kTrimEvery = absl::Seconds(10);

// Keeps one session for each live connection. Safe to call from many threads.
class Sessions {
 public:
  Sessions(Mounts& mounts, NodeCache& cache, fuse::Replay replay)
      : mounts_(mounts), cache_(cache), replay_(replay) {}

  void Reconcile() {
    const MutexLock lock(mutex_);
    std::map<std::string, std::shared_ptr<fuse::Session>> live;
    for (const auto& connection : mounts_.Live()) {
      std::shared_ptr<fuse::Session>& session = live[connection->id];
      session = std::move(sessions_[connection->id]);
      if (session) continue;
      auto started = Start(connection);
      if (started.ok()) {
        session = *std::move(started);
      } else {
        LogWarning("readers of {} are waiting: {}", connection->volume_id,
                   Message(started.status()));
      }
    }
    // One that has ended may still have a worker stuck on a disk, which we must not wait for.
    for (auto& [id, ended] : sessions_) {
      if (ended) closing_.Spawn([session = std::move(ended)](const std::stop_token&) {});
    }
    sessions_ = std::move(live);
  }

 private:
  absl::StatusOr<std::unique_ptr<fuse::Session>> Start(
      const std::shared_ptr<const fuse::Connection>& connection) {
    ASSIGN_OR_RETURN(auto volume, cache_.Find(connection->volume_id));
    return fuse::Session::Start(connection, std::move(volume), replay_,
                                cache_.WriterOf(connection->volume_id));
  }

  Mounts& mounts_;
  NodeCache& cache_;
  const fuse::Replay replay_;
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<fuse::Session>> sessions_ ABSL_GUARDED_BY(mutex_);
  ThreadGroup closing_;
};

}  // namespace

absl::Status RunServer(Fd supervisor) {
  const Channel updates(std::move(supervisor));
  std::vector<Fd> fds;  // The last is the serving lock, which we share for as long as we live.
  ASSIGN_OR_RETURN(const auto setup,
                   updates.Receive<handover::ServerSetup>(absl::InfiniteDuration(), &fds));
  if (fds.size() != 3) return absl::InternalError("the supervisor sent too few descriptors");

  Database::ExitOnDamage();
  Mounts mounts{Channel(std::move(fds[1]))};
  ASSIGN_OR_RETURN(const std::unique_ptr<NodeCache> cache, NodeCache::Open(setup, mounts));
  Sessions sessions(mounts, *cache, setup.own_replay() ? fuse::Replay::kOwn : fuse::Replay::kAuto);
  const ControlService control(std::move(fds[0]), *cache);
  std::optional<MetricsService> metrics;
  if (!setup.metrics_address().empty()) {
    metrics.emplace(setup.metrics_address(), [&](const std::stop_token& stop) {
      return cache->Report(/*exact=*/false, stop);
    });
  }

  ThreadGroup chores;
  chores.Spawn([&](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kReconcileEvery, stop)) sessions.Reconcile();
  });
  chores.Spawn([&](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kTidyEvery, stop)) cache->Tidy(stop);
  });
  // Otherwise each of malloc's arenas stays as large as it has ever been with blocks.
  chores.Spawn([](const std::stop_token& stop) {
    while (Clock::Real().SleepFor(kTrimEvery, stop)) malloc_trim(0);
  });

  for (absl::StatusOr<fuse::Holdings> holdings; (holdings = fuse::ReceiveHoldings(updates)).ok();) {
    // In this order, since a volume asks whether it is mounted as it opens.
    mounts.Add(holdings->new_connections);
    cache->Apply(holdings->summary.desired());
    sessions.Reconcile();
  }
  // Serving goes on while the store catches up. What is in flight then is our successor's to
  // replay.
  cache->Flush();
  std::_Exit(0);
}

}  // namespace warmset::sidecar
