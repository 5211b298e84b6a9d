#pragma once

#include <cstdint>
#include <vector>

#include "cache/origin/mutator.h"

namespace warmset::writing {

using origin::ByteRange;

// Records which change last touched each chunk of a file. Changes are numbered upwards from 1. A
// chunk has the size of the smallest part, so any run of chunks can be a part of an upload.
class ChangeMap {
 public:
  static constexpr std::uint64_t kChunkBytes = origin::kMinPartBytes;

  // The smallest run of chunks that has all of the range, and the largest that is inside it.
  static ByteRange ChunksAround(ByteRange range);
  static ByteRange ChunksInside(ByteRange range);

  void Mark(ByteRange range, std::uint64_t change);

  // The last change to a chunk that overlaps the range, or 0.
  std::uint64_t LastChange(ByteRange range) const;

  // The runs of chunks in the first `size` bytes that nothing has touched after `change`.
  std::vector<ByteRange> UnchangedSince(std::uint64_t change, std::uint64_t size) const;

 private:
  std::vector<std::uint64_t> last_changes_;  // By chunk.
};

}  // namespace warmset::writing
