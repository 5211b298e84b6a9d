#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stop_token>
#include <string>

#include "base/mutex.h"
#include "cache/manager/index_registry.h"
#include "cache/manager/index_version.h"
#include "cache/volume/inventory.h"

namespace warmset::manager {

// How much of each volume, open or idle, was cached at its last count. A volume is counted again
// only if the result may have changed, and less often the longer a count takes. Safe to call from
// many threads.
class CacheUsage {
 public:
  enum class When { kIfDue, kNow };

  CacheUsage(store::Store& store, IndexRegistry& indexes) : store_(store), indexes_(indexes) {}

  // In both, `state` is that of the index which `files` walks.
  void CountOpen(const std::string& id, const index::State& state, const volume::Inventory& files,
                 When when, const std::stop_token& stop);
  // Saves the inventory and the listing's time beside the index, for use while the volume is idle.
  // For one thread.
  void SaveForIdle(const std::string& id, const index::State& state, const volume::Inventory& files,
                   When when, const std::stop_token& stop);

  // From the saved inventory, if a count is due.
  void CountIdle(const std::string& id, const std::stop_token& stop);

  // Nothing if it has not been counted, or could not be.
  std::optional<volume::CacheCounts> Of(const std::string& id) const;
  void Forget(const std::string& id);

 private:
  // What a count depends on.
  struct Inputs {
    std::uint64_t store_revision = 0;
    std::optional<IndexVersion> index_version;  // Nothing for a saved inventory.
    bool operator==(const Inputs&) const = default;
  };

  struct Record {
    std::optional<volume::CacheCounts> counts;
    std::optional<Inputs> inputs;
    absl::Time next_count = absl::InfinitePast();
    IndexVersion saved_version;
    absl::Time next_save = absl::InfinitePast();
  };

  void Count(const std::string& id, const volume::Inventory& files, const Inputs& inputs, When when,
             const std::stop_token& stop);
  Record Get(const std::string& id) const;

  store::Store& store_;
  IndexRegistry& indexes_;
  mutable Mutex mutex_;
  std::map<std::string, Record> records_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::manager
