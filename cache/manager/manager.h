#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/config/config.h"
#include "cache/fetch/memory.h"
#include "cache/manager/cache_usage.h"
#include "cache/manager/index_registry.h"
#include "cache/manager/maintenance.h"
#include "cache/manager/mounts.h"
#include "cache/manager/reclaimer.h"
#include "cache/manager/reporter.h"
#include "cache/manager/scratch_layers.h"
#include "cache/manager/staging_directories.h"
#include "cache/manager/volume_opener.h"
#include "cache/manager/volume_table.h"
#include "cache/peer/network.h"
#include "cache/peer/server.h"
#include "cache/store/store.h"

namespace warmset::manager {

// Constructs and connects the parts that manage a node's volumes. No part refers back to it.
//
// Threads. Each open volume has threads of its own, and so have the store and the peer server. All
// else runs on the callers' threads.
//
// Lock order: the volume table, then a prewarm worker, then a refresher. Every other lock in this
// directory, and every lock of the mounts, the store or a volume, comes after the table's. Prewarm
// workers and the peer server take the table's lock, so they are never joined under it.
//
// Destruction is in the reverse order of the members: the peer server, which holds volumes open;
// then the table, which joins each volume's workers and closes it; then what volumes use. Callers
// must first drop all that they got from the table.
class Manager {
 public:
  struct Options {
    std::string config_yaml;
    std::string state_directory;
    std::string memory_directory;  // For indexes that cannot be stored in the state directory.
    // If not 0, one cache of this size in the state directory replaces the configured tiers.
    std::uint64_t cache_bytes = 0;
    bool on_host = false;               // For `warmset mount`, and not for a node of a cluster.
    std::string peer_address;           // The address on which to serve peers. Empty to disable.
    std::uint64_t server_restarts = 0;  // For reports.
    KeepFree state_keep_free;  // What indexes and staged files leave on the state directory's disk.
    std::uint64_t max_memory_bytes = UINT64_MAX;  // Caps the budget for buffers.
  };

  // Fails only for a bad configuration. With a store that cannot be opened a cluster's node goes on
  // without one, since it may have mounts to serve; on a host, every volume reports the error.
  // `mounts` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Manager>> Open(const Options& options, Mounts& mounts);

  VolumeTable& volumes() { return volumes_; }
  Reporter& reporter() { return reporter_; }
  Maintenance& maintenance() { return maintenance_; }
  ScratchLayers& layers() { return layers_; }

  // Frees the buffers that nothing needs now.
  void TrimMemory() {
    memory_.Trim();
    store_->TrimMemory();
  }

  // Returns when the store has finished its writes so far.
  void Flush() { store_->Flush(); }

 private:
  Manager(const Options& options, const Config& config, Mounts& mounts,
          const std::vector<store::DiskOptions>& disks, std::unique_ptr<store::Store> store,
          const absl::Status& store_error);

  // Null if `address` is empty, or cannot be listened on.
  std::unique_ptr<peer::Server> StartPeerServer(const std::string& address);

  const StagingDirectories staging_;
  fetch::Memory memory_;
  const std::unique_ptr<store::Store> store_;
  ScratchLayers layers_;
  peer::Network network_;
  IndexRegistry indexes_;
  IndexLimits index_limits_;
  CacheUsage usage_;
  Reclaimer reclaimer_;
  VolumeOpener opener_;
  VolumeTable volumes_;
  Maintenance maintenance_;
  const std::unique_ptr<peer::Server> peer_server_;
  Reporter reporter_;
};

}  // namespace warmset::manager
