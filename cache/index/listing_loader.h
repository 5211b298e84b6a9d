#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/pool.h"
#include "cache/index/index.h"
#include "cache/index/listing_source.h"

namespace warmset::index {

// Takes one listing into an index, whole or not at all: from the origin, or from another node.
struct Intake {
  // `directory` is the number of the directory that is listed, if it is not the whole source.
  absl::Status FromOrigin(origin::Origin& origin, origin::ListOptions options,
                          Inode directory = 0) const;
  absl::Status FromLender(ListingSource& lenders, ListingSource::ListingRequest wish,
                          Inode directory = 0) const;

  Index& index;
  std::string file_name;   // See Merge::Begin.
  Pool* memory = nullptr;  // For pages in flight and for commits; null for no limit.
  std::function<void(std::uint64_t entries)> on_progress;  // Told how many have arrived.
};

// The reverse, for a node that lends: the index as a listing, or one `directory` of it. Each file
// that is replaced meanwhile comes once, old or new.
absl::Status ReadAsListing(Index& index, const std::optional<std::string>& directory,
                           const origin::PageSink& sink);

}  // namespace warmset::index
