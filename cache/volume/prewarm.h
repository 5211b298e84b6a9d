#pragma once

#include <functional>
#include <stop_token>

#include "base/config/glob.h"
#include "cache/fetch/throttle.h"
#include "cache/volume/inventory.h"
#include "cache/volume/volume.h"

namespace warmset::volume {

// Called on the caller's thread, a few times a second.
using OnProgress = std::function<void(const CacheCounts&)>;

absl::StatusOr<CacheCounts> CountCached(Volume& volume, const Globs& selection,
                                        const std::stop_token& stop,
                                        const Slots& slots = AllSlots());

// What to fetch, and how.
struct Load {
  Inventory files;
  Slots slots = AllSlots();
  fetch::Throttle* throttle = nullptr;
  fetch::Urgency urgency = fetch::Urgency::kPrewarm;
  std::uint64_t max_open_blocks = 8192;
};

// Asks once for each missing block, giving way to readers. `before` is the census of the load. It
// goes on past a file that fails, and stops at an error that the rest would meet too.
//   ResourceExhausted: the store has no more room.  Else: the first error that any block met.
absl::Status FetchMissing(Volume& volume, const Load& load, const CacheCounts& before,
                          const OnProgress& on_progress, const std::stop_token& stop);

// Lists, and fetches what is missing. OK only if a census at the end finds every byte on disk; an
// error gives the shortfall and its cause.
//   NotFound: no file is selected.  ResourceExhausted: it does not all fit.
absl::Status Prewarm(Volume& volume, const Globs& selection, const OnProgress& on_progress,
                     const std::stop_token& stop, fetch::Throttle* throttle = nullptr);

}  // namespace warmset::volume
