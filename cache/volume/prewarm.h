#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>

#include "cache/fetch/fetcher.h"
#include "cache/fetch/throttle.h"
#include "cache/volume/inventory.h"

namespace warmset::volume {

// Called on the caller's thread, a few times a second.
using OnProgress = std::function<void(const CacheCounts&)>;

// What to fetch, and how.
struct FetchPlan {
  Inventory files;
  Slots slots = AllSlots();
  fetch::Throttle* throttle = nullptr;
  fetch::Priority priority = fetch::Priority::kPrewarm;
  std::uint64_t max_pending_blocks = 8192;
};

// Asks once for each missing block, giving way to readers. Progress is counted from `before`. It
// goes on past a file that fails, and stops at an error that the rest would meet too.
//   IsOutOfSpace: the store has no more room.  Else: the first error that any block met.
absl::Status FetchMissing(store::Store& store, fetch::Fetcher& fetcher, const FetchPlan& plan,
                          const CacheCounts& before, const OnProgress& on_progress,
                          const std::stop_token& stop);

// Fetches what is missing of `files`, whose volume must have a listing. OK only if a count at the
// end finds every byte on disk; an error gives the shortfall and its cause.
//   Reason::kNoMatch: there are no files.  IsOutOfSpace: they do not all fit.
absl::Status Prewarm(store::Store& store, fetch::Fetcher& fetcher, const Inventory& files,
                     const OnProgress& on_progress, const std::stop_token& stop,
                     fetch::Throttle* throttle = nullptr);

}  // namespace warmset::volume
