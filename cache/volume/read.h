#pragma once

// The two ways of a read. The range lies within the file, and is neither empty nor longer than a
// block, so it touches one block or two.

#include <cstddef>
#include <cstdint>

#include "cache/volume/volume.h"

namespace warmset::volume {

struct ReadRequest {
  const fetch::Source& source;
  std::uint64_t file;  // As in RecentFiles.
  std::uint64_t offset;
  std::size_t size;
};

// A hit: answers on this thread. False, with no answer, on a miss.
bool ReadFromStore(store::Store& store, fetch::Memory& memory, const ReadRequest& request,
                   const Volume::OnRead& done);

// A miss: answers when the last of its blocks is in memory.
void ReadThroughFetcher(fetch::Fetcher& fetcher, const fetch::Source& source, std::uint64_t offset,
                        std::size_t size, Volume::OnRead done);

}  // namespace warmset::volume
