#pragma once

#include <stop_token>
#include <string>

#include "absl/time/time.h"
#include "cache/manager/cache_usage.h"
#include "cache/manager/index_registry.h"
#include "cache/manager/reclaimer.h"
#include "cache/manager/staging_directories.h"
#include "cache/manager/volume_table.h"

namespace warmset::manager {

// A node's periodic work: it closes volumes, reclaims their data, counts what is cached, and
// retries what failed. It has no thread of its own. For one thread.
class Maintenance {
 public:
  struct Options {
    std::string index_disk_path;  // The store's path on the disk that the indexes share with it.
    bool count_usage = true;      // Otherwise only an exact report counts the cached bytes.
  };

  // It tells the store at once how much room the indexes take.
  Maintenance(VolumeTable& volumes, Reclaimer& reclaimer, CacheUsage& usage, IndexRegistry& indexes,
              const StagingDirectories& staging, store::Store& store, Options options);

  // Call it about twice a second. Whatever fails is tried again in a later call.
  void RunOnce(const std::stop_token& stop);

 private:
  void Reclaim(bool expire, const std::stop_token& stop);
  void CountUsage(const std::stop_token& stop);
  void RunSlowTasks();
  void ReserveRoomForIndexes();

  VolumeTable& volumes_;
  Reclaimer& reclaimer_;
  CacheUsage& usage_;
  IndexRegistry& indexes_;
  const StagingDirectories& staging_;
  store::Store& store_;
  const Options options_;
  absl::Time next_slow_tasks_ = absl::InfinitePast();
};

}  // namespace warmset::manager
