#pragma once

// The hit path and the miss path of a read. The range must lie within the file, and be neither
// empty nor longer than a block, so it touches one or two blocks.

#include <cstddef>
#include <cstdint>

#include "cache/volume/volume.h"

namespace warmset::volume {

struct ReadRequest {
  const fetch::SourceObject& source;
  std::uint64_t file;  // The key in RecentPages. Differs between versions of a file.
  std::uint64_t offset;
  std::size_t size;
};

// The hit path: calls `done` on this thread. On a miss, returns false without calling `done`.
bool ReadFromStore(store::Store& store, fetch::Memory& memory, const ReadRequest& request,
                   const Volume::OnRead& done);

// Reads a block from the store on this thread, so that ReadFromStore will find it in memory.
void LoadAhead(store::Store& store, fetch::Memory& memory, const fetch::SourceObject& source,
               std::uint32_t block);

// The miss path: calls `done` once the range is in memory. Unless `whole_blocks`, it fetches
// only the range if it can.
void ReadThroughFetcher(fetch::Fetcher& fetcher, const ReadRequest& request, bool whole_blocks,
                        Volume::OnRead done);

}  // namespace warmset::volume
