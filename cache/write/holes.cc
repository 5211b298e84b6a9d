#include "cache/write/holes.h"

#include <algorithm>

namespace warmset::writing {

Holes Holes::Within(ByteRange range) const {
  Holes within;
  for (const ByteRange& hole : ranges_) {
    const std::uint64_t first = std::max(hole.offset, range.offset);
    const std::uint64_t end = std::min(hole.end(), range.end());
    if (first < end) within.ranges_.push_back({first, end - first});
  }
  return within;
}

Holes Holes::Without(const std::vector<ByteRange>& removed) const {
  Holes left;
  auto next = removed.begin();
  for (const ByteRange& hole : ranges_) {
    for (std::uint64_t at = hole.offset; at < hole.end();) {
      while (next != removed.end() && next->end() <= at) ++next;
      const std::uint64_t end =
          next == removed.end() ? hole.end() : std::min(hole.end(), next->offset);
      if (at < end) left.ranges_.push_back({at, end - at});
      at = next == removed.end() ? end : next->end();
    }
  }
  return left;
}

}  // namespace warmset::writing
