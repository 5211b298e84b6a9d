#pragma once

#include <cstdint>
#include <stop_token>
#include <string>
#include <utility>

#include "cache/manager/cache_usage.h"
#include "cache/manager/index_registry.h"
#include "cache/manager/mounts.h"
#include "cache/manager/staging_directories.h"
#include "cache/manager/volume_table.h"
#include "proto/node.pb.h"

namespace warmset::manager {

// Gathers the node's report: its open volumes, its idle caches and its disks. Safe to call from
// many threads.
class Reporter {
 public:
  // The parts of the report that never change.
  struct Options {
    std::uint64_t server_restarts = 0;
    std::string peer_address;
    absl::Status store_error;  // Why the configured store could not be opened.
  };

  Reporter(VolumeTable& volumes, Mounts& mounts, const IndexRegistry& indexes,
           const StagingDirectories& staging, CacheUsage& usage, store::Store& store,
           Options options)
      : volumes_(volumes),
        mounts_(mounts),
        indexes_(indexes),
        staging_(staging),
        usage_(usage),
        store_(store),
        options_(std::move(options)) {}

  // With `exact`, it counts the open volumes' cached bytes now. Otherwise the counts may lag.
  node::NodeReport Report(bool exact, const std::stop_token& stop);

  // For a volume that has no writer.
  writing::UnsentFiles UnsentOnDisk(const std::string& id) const { return staging_.Unsent(id); }

 private:
  node::VolumeReport ReportEntry(const VolumeEntry& entry, bool exact, const std::stop_token& stop);

  VolumeTable& volumes_;
  Mounts& mounts_;
  const IndexRegistry& indexes_;
  const StagingDirectories& staging_;
  CacheUsage& usage_;
  store::Store& store_;
  const Options options_;
};

}  // namespace warmset::manager
