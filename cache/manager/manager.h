#pragma once

#include <map>
#include <memory>
#include <set>
#include <stop_token>
#include <string>

#include "base/mutex.h"
#include "cache/manager/cache_usage.h"
#include "cache/manager/index_registry.h"
#include "cache/manager/origins.h"
#include "cache/manager/prewarm_worker.h"
#include "cache/manager/reclaimer.h"
#include "cache/manager/spec.h"
#include "cache/manager/staging_directories.h"
#include "cache/peer/server.h"
#include "cache/volume/admission.h"
#include "cache/volume/prewarm.h"
#include "cache/volume/volume.h"
#include "fuse/sidecar/fuse_mounts.h"
#include "proto/handover.pb.h"
#include "proto/node.pb.h"

namespace warmset::writing {
class Writer;
}

namespace warmset::manager {

// A node's store, and the volumes that are open on it. Safe to call from many threads.
class NodeCache {
 public:
  // Fails only for a bad configuration. With a store that cannot be opened a cluster's node goes on
  // without one, since it may have mounts to serve; on a host, every volume reports the error.
  static absl::StatusOr<std::unique_ptr<NodeCache>> Open(const handover::ServerSetup& setup,
                                                         Mounts& mounts);

  ~NodeCache();

  // Opens the volumes that are desired. Tidy closes those that are neither desired nor mounted,
  // once they have nothing staged.
  void Apply(const node::DesiredState& desired);

  // The volume, once the desired state is at `revision`. One that failed to open is tried again.
  absl::StatusOr<std::shared_ptr<volume::Volume>> Find(const std::string& id,
                                                       std::uint64_t revision = 0);

  // See node::ControlRequest::Prepare. Returns a warning, or nothing.
  absl::StatusOr<std::string> Prepare(const std::string& id, std::uint64_t revision,
                                      const std::stop_token& stop);

  // Null unless the volume is open, and asks to write.
  std::shared_ptr<writing::Writer> WriterOf(const std::string& id) { return Entries()[id].writer; }
  bool IsWritable(const std::string& id) { return Entries()[id].writable; }

  // See node::ControlRequest::Prewarm. It keeps to the volume's `prewarm-bandwidth`.
  absl::Status Prewarm(const std::string& id, const Globs& selection,
                       const volume::OnProgress& on_progress, const std::stop_token& stop);

  node::NodeReport Report(bool exact, const std::stop_token& stop);

  // The chores, for one thread to do about twice a second.
  void Tidy(const std::stop_token& stop);

  void Flush() { store_->Flush(); }

 private:
  // The threads that work on an open volume unasked.
  struct Staff {
    Staff(NodeCache& cache, const std::string& id, volume::Volume& volume);

    Refresher refresher;
    PrewarmWorker keeper;
  };

  struct Entry {
    node::VolumeSpec spec;
    std::shared_ptr<volume::Volume> volume;    // Null if it could not be opened.
    std::shared_ptr<peer::PeerClient> client;  // Null then too.
    std::shared_ptr<writing::Writer> writer;
    std::shared_ptr<Staff> staff;  // And then, and while it is being closed.
    absl::Status fault;            // Why the spec is not in force.
    volume::AdmissionRequest admission;
    std::map<std::string, std::string> options;  // Those that the volume shows.
    std::uint64_t prewarm_bytes_per_second = 0;
    std::string tier;
    Selection warm;
    bool writable = false;
  };

  NodeCache(const handover::ServerSetup& setup, Config config, Mounts& mounts,
            StagingDirectories staging, std::unique_ptr<store::Store> store,
            absl::Status store_fault);

  void ServePeers();
  peer::Server::Open FindOpen(const std::string& id);

  void Update(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Configure(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status OpenVolume(Entry& entry, const Dataset& dataset, Origins::VolumeOrigin result)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status OpenWriter(Entry& entry);
  void DeclareOwners() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Instruct(const Entry& entry);

  void CloseUnwanted(const std::stop_token& stop);
  void Reclaim(bool expire, const std::stop_token& stop);
  void CountAll(const std::stop_token& stop);
  void DoSlowChores();
  void ChargeIndexes();

  std::set<std::string> Mounted();
  std::set<std::string> Wanted() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::map<std::string, Entry> Entries();
  Claims TakeClaims();

  const handover::ServerSetup setup_;
  const Config config_;
  Mounts& mounts_;
  const StagingDirectories staging_;
  fetch::Memory memory_;
  const std::unique_ptr<store::Store> store_;
  const absl::Status store_fault_;
  peer::Network network_;
  std::string peer_address_;
  IndexRegistry indexes_;
  CacheUsage tallies_;
  Reclaimer reclaimer_;
  absl::Time next_slow_chores_ = absl::InfinitePast();  // For Tidy's thread.

  Mutex mutex_;  // A keeper takes it, so no Staff may be destroyed under it.
  CondVar applied_;
  Origins origins_ ABSL_GUARDED_BY(mutex_);
  node::DesiredState desired_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);

  std::optional<peer::Server> peer_server_;
};

}  // namespace warmset::manager
