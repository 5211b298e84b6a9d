#include "cache/origin/bucket/multipart.h"

#include <algorithm>

namespace warmset::origin {

std::vector<PlannedPart> PlanParts(std::uint64_t size, const std::vector<ByteRange>& copied,
                                   std::uint64_t sent_bytes, std::uint64_t copied_bytes) {
  std::vector<PlannedPart> parts;
  std::uint64_t at = 0;
  const auto add_up_to = [&](std::uint64_t end, bool is_copied) {
    while (at < end) {
      std::uint64_t bytes = std::min(end - at, is_copied ? copied_bytes : sent_bytes);
      // A small rest joins this part, unless it can be the object's last part.
      if (end < size && end - at - bytes < kMinPartBytes) bytes = end - at;
      parts.push_back({{at, bytes}, is_copied});
      at += bytes;
    }
  };
  for (const ByteRange& range : copied) {
    add_up_to(range.offset, /*is_copied=*/false);
    add_up_to(range.end(), /*is_copied=*/true);
  }
  add_up_to(size, /*is_copied=*/false);
  return parts;
}

}  // namespace warmset::origin
