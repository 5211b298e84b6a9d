#pragma once

#include <cstdint>

#include "cache/volume/file_bitmap.h"

namespace warmset::volume {

// Measures how much of what was prefetched has been read since. Not thread-safe.
class PrefetchUse {
 public:
  void NotePrefetched(index::Inode file, std::uint64_t bytes) {
    if (unread_.Insert(file)) prefetched_bytes_ += bytes;
  }

  // Returns true for the first read of a prefetched file.
  bool NoteRead(index::Inode file, std::uint64_t bytes) {
    if (!unread_.Erase(file)) return false;
    used_bytes_ += bytes;
    return true;
  }

  bool HasUnread() const { return !unread_.empty(); }
  bool IsMostlyUnread() const { return 2 * used_bytes_ < prefetched_bytes_; }

 private:
  FileBitmap unread_;
  std::uint64_t prefetched_bytes_ = 0;
  std::uint64_t used_bytes_ = 0;
};

}  // namespace warmset::volume
