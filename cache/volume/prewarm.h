#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>

#include "base/glob.h"
#include "cache/volume/volume.h"

namespace warmset::volume {

struct Census {
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t cached_files = 0;  // Wholly.
  std::uint64_t cached_bytes = 0;
};

// Asks the store about every block of the selected files. That takes a few microseconds a file, but
// unlike a running total it stays true through crashes, evictions and sharing between volumes.
absl::StatusOr<Census> TakeCensus(Volume& volume, const Globs& selection,
                                  const std::stop_token& stop);

// Fetches what is missing of the selected files, giving way to readers. Calls `on_progress` on this
// thread a few times a second. OK only if a census at the end finds every byte on disk; an error
// gives the shortfall and its cause.
//   NotFound: no file is selected.  ResourceExhausted: it does not all fit.
absl::Status Prewarm(Volume& volume, const Globs& selection,
                     const std::function<void(const Census&)>& on_progress,
                     const std::stop_token& stop);

}  // namespace warmset::volume
