#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "base/config/config.h"
#include "cache/manager/index_limits.h"
#include "cache/manager/index_registry.h"
#include "cache/manager/mounts.h"
#include "cache/manager/origins.h"
#include "cache/manager/staging_directories.h"
#include "cache/manager/volume_entry.h"
#include "cache/peer/network.h"

namespace warmset::manager {

// Opens a volume as its spec says, and applies later specs to it. For one thread at a time.
class VolumeOpener {
 public:
  struct Options {
    Config config;
    bool ignore_tiers = false;  // The store has one disk, which stands in for every tier.
    absl::Status error;         // If it is an error, every volume fails to open with it.
    // Called on a prewarm worker's thread. See PrewarmWorker.
    std::function<void(const std::string& volume_id, const std::stop_token&)> evict_unselected;
  };

  // `network` is null outside a cluster. The opener must outlive the volumes that it opens.
  VolumeOpener(const volume::Services& services, Mounts& mounts, IndexRegistry& indexes,
               const IndexLimits& index_limits, const StagingDirectories& staging,
               peer::Network* network, Options options)
      : services_(services),
        mounts_(mounts),
        indexes_(indexes),
        index_limits_(index_limits),
        staging_(staging),
        network_(network),
        options_(std::move(options)) {}

  // Applies `entry.spec`, except for its WarmOrder: opens whichever of the volume, the writer and
  // the workers are missing, and reconfigures the others. What is open stays open after an error.
  // `evict_now` is the volume's value in DesiredState::evictions.
  absl::Status Configure(VolumeEntry& entry, const std::optional<std::string>& evict_now);

 private:
  absl::StatusOr<std::shared_ptr<OpenVolume>> Open(const node::VolumeSpec& spec,
                                                   const Dataset& dataset,
                                                   Origins::VolumeOrigin opened,
                                                   const std::string& evict_now);
  absl::Status DropIndexOfOtherSources(const std::string& id, const Dataset& dataset);
  absl::Status OpenWriter(VolumeEntry& entry, const DatasetOptions& dataset);

  const volume::Services services_;
  Mounts& mounts_;
  IndexRegistry& indexes_;
  const IndexLimits& index_limits_;
  const StagingDirectories& staging_;
  peer::Network* const network_;
  const Options options_;
  Origins origins_;
};

}  // namespace warmset::manager
