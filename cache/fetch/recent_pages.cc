#include "cache/fetch/recent_pages.h"

#include <utility>

namespace warmset::fetch {

RecentPages::Advice RecentPages::Observe(std::uint64_t file, std::uint64_t offset,
                                         std::size_t size) {
  Advice advice;
  {
    Entry& entry = EntryOf(file, offset);
    const MutexLock lock(entry.mutex);
    if (entry.file == file && offset >= entry.offset) {
      const std::uint64_t within = offset - entry.offset;
      const std::span<const char> kept = entry.bytes.bytes;
      advice.continues = within == 0;
      if (within + size <= kept.size())
        advice.bytes = {entry.bytes.backing, kept.subspan(within, size)};
    }
  }
  // Record where the next sequential read would start, unless its bytes are already cached.
  const std::uint64_t end = offset + size;
  if (end % kChunkBytes == 0 || !advice.bytes.backing) Keep(file, end, {});
  return advice;
}

void RecentPages::Keep(std::uint64_t file, std::uint64_t offset, store::SharedBytes bytes) {
  Entry& entry = EntryOf(file, offset);
  const MutexLock lock(entry.mutex);
  entry.file = file;
  entry.offset = offset;
  std::swap(entry.bytes, bytes);
}

}  // namespace warmset::fetch
