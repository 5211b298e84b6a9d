#include "cache/write/change_map.h"

#include <algorithm>

namespace warmset::writing {

ByteRange ChangeMap::ChunksAround(ByteRange range) {
  const std::uint64_t first = range.offset / kChunkBytes;
  const std::uint64_t end = (range.end() + kChunkBytes - 1) / kChunkBytes;
  return {first * kChunkBytes, (end - first) * kChunkBytes};
}

ByteRange ChangeMap::ChunksInside(ByteRange range) {
  const std::uint64_t first = (range.offset + kChunkBytes - 1) / kChunkBytes;
  const std::uint64_t end = std::max(first, range.end() / kChunkBytes);
  return {first * kChunkBytes, (end - first) * kChunkBytes};
}

void ChangeMap::Mark(ByteRange range, std::uint64_t change) {
  if (range.size == 0) return;
  const std::size_t last = (range.end() - 1) / kChunkBytes;
  if (last >= last_changes_.size()) last_changes_.resize(last + 1);
  for (std::size_t chunk = range.offset / kChunkBytes; chunk <= last; ++chunk)
    last_changes_[chunk] = change;
}

std::uint64_t ChangeMap::LastChange(ByteRange range) const {
  std::uint64_t last = 0;
  for (std::size_t chunk = range.offset / kChunkBytes;
       chunk < last_changes_.size() && chunk * kChunkBytes < range.end(); ++chunk) {
    last = std::max(last, last_changes_[chunk]);
  }
  return last;
}

std::vector<ByteRange> ChangeMap::UnchangedSince(std::uint64_t change, std::uint64_t size) const {
  std::vector<ByteRange> runs;
  for (std::uint64_t at = 0; at < size; at += kChunkBytes) {
    const ByteRange chunk{at, std::min(kChunkBytes, size - at)};
    if (LastChange(chunk) > change) continue;
    if (runs.empty() || runs.back().end() != at) runs.push_back({at, 0});
    runs.back().size += chunk.size;
  }
  return runs;
}

}  // namespace warmset::writing
