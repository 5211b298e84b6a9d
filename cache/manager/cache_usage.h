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

// The latest census of each volume on a node, open or idle. A volume is counted again only if the
// answer may have changed, and the less often the longer that takes. Safe to call from many
// threads.
class CacheUsage {
 public:
  CacheUsage(store::Store& store, IndexRegistry& indexes) : store_(store), indexes_(indexes) {}

  // With `now`, these two do not wait for the volume's turn.
  void CountOpen(const std::string& id, volume::Volume& volume, bool now,
                 const std::stop_token& stop);
  // Leaves on the indexes what CountIdle will need. For one thread.
  void Shelve(const std::string& id, volume::Volume& volume, bool now, const std::stop_token& stop);

  // `shared`: what other volumes fetch may count for this one too.
  void CountIdle(const std::string& id, bool shared, const std::stop_token& stop);

  std::optional<volume::CacheCounts> Of(const std::string& id) const;
  void Forget(const std::string& id);

 private:
  // What a census depends on.
  struct Basis {
    std::uint64_t store_revision = 0;
    std::optional<IndexVersion> edition;  // Nothing for a saved inventory.
    bool operator==(const Basis&) const = default;
  };

  struct Tally {
    std::optional<volume::CacheCounts> census;
    std::optional<Basis> basis;
    absl::Time next_census = absl::InfinitePast();
    IndexVersion shelved;
    absl::Time next_shelving = absl::InfinitePast();
  };

  void Count(const std::string& id, const volume::Inventory& inventory, const Basis& basis,
             bool now, const std::stop_token& stop);
  Tally Get(const std::string& id) const;

  store::Store& store_;
  IndexRegistry& indexes_;
  mutable Mutex mutex_;
  std::map<std::string, Tally> tallies_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace warmset::manager
