#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "base/config/options.h"
#include "cache/manager/index_registry.h"
#include "cache/volume/inventory.h"

namespace warmset::manager {

inline bool SelectsData(const Selection& selection) {
  return !selection.none() && selection.text != Selection::kMetadata;
}

// Who has a say in a node's cached data, at one instant.
struct Claims {
  struct Open {
    std::shared_ptr<volume::Volume> volume;  // Null if it could not be opened.
    Selection warm;
    Slots slots;  // Those of `warm` that it keeps.
  };

  std::map<std::string, Open> open;
  std::set<std::string> retained;  // See DesiredState.
};

// Drops the cached data that claims let go of. Blocks are charged to whoever fetched them, and
// claims that overlap live on each other's, so it goes by their listings and not by the charge.
// Safe to call from many threads.
class Reclaimer {
 public:
  Reclaimer(store::Store& store, IndexRegistry& indexes, absl::Duration retain_for)
      : store_(store), indexes_(indexes), retain_for_(retain_for) {}

  // Drops what no prewarm or other claim keeps.
  absl::Status Evict(const std::string& id, const Claims& claims, const std::stop_token& stop);

  // The same, if `request` is a new value of the volume's `evict-now`.
  void EvictOnce(const std::string& id, const std::string& request, const Claims& claims,
                 const std::stop_token& stop);

  // Drops what no claim has had for `retain_for`. Returns the volumes that have nothing left.
  std::vector<std::string> Expire(const Claims& claims, const std::stop_token& stop);

 private:
  absl::Status Drop(const std::string& id, const Claims& claims,
                    const std::vector<volume::Inventory>& spared, const std::stop_token& stop);
  // Of the others that overlap `id`, have not given up their data, and pass the test.
  std::vector<volume::Inventory> Neighbours(
      const std::string& id, const Claims& claims,
      const std::function<bool(const std::string&)>& counts) const;
  volume::Inventory InventoryOf(const std::string& id, const Claims& claims) const;

  store::Store& store_;
  IndexRegistry& indexes_;
  const absl::Duration retain_for_;
  const absl::Time started_ = Clock::Real().Now();
};

}  // namespace warmset::manager
