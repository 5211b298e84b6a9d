#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "base/clock.h"
#include "base/mutex.h"
#include "cache/manager/staging_directories.h"
#include "cache/scratch/layer.h"
#include "cache/store/store.h"

namespace warmset::manager {

// A node's scratch layers. Each belongs to one mount, and is named by the id of its connection.
// Safe to call from many threads.
class ScratchLayers {
 public:
  // A new server may learn of a mount late, for example from a plugin that was frozen. So a layer
  // that it has not opened itself is kept this long.
  static constexpr absl::Duration kKeepUnknownFor = absl::Minutes(10);

  // On a host, only the first disk is this server's alone, so no other is searched for layers.
  ScratchLayers(const StagingDirectories& directories, store::Store& store, Clock& clock,
                bool on_host)
      : directories_(directories),
        store_(store),
        clock_(clock),
        on_host_(on_host),
        started_(clock.Now()) {}

  // Fills in `options.disk`.
  std::shared_ptr<scratch::Layer> Make(const std::string& id, volume::Volume& volume,
                                       scratch::Storage::Options options);

  // Erases the layers whose mounts have ended. Pass `complete` if no live mount can be missing from
  // `live_ids`.
  void EraseEnded(const std::function<std::set<std::string>()>& live_ids, bool complete);

 private:
  const StagingDirectories& directories_;
  store::Store& store_;
  Clock& clock_;
  const bool on_host_;
  const absl::Time started_;

  Mutex mutex_;
  std::set<std::string> opened_ ABSL_GUARDED_BY(mutex_);  // Only until kKeepUnknownFor has passed.
};

}  // namespace warmset::manager
