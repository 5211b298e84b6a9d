#pragma once

#include <bitset>
#include <cstdint>
#include <unordered_map>

#include "cache/index/node.h"

namespace warmset::volume {

// Measures how much of what was prefetched has been read since. It takes one bit for each file. Not
// thread-safe.
class PrefetchUse {
 public:
  void NotePrefetched(index::Inode file, std::uint64_t bytes) {
    auto unread = unread_[file / kFilesPerPage][file % kFilesPerPage];
    if (!unread) prefetched_bytes_ += bytes;
    unread = true;
  }

  // Returns true for the first read of a prefetched file.
  bool NoteRead(index::Inode file, std::uint64_t bytes) {
    const auto page = unread_.find(file / kFilesPerPage);
    if (page == unread_.end() || !page->second[file % kFilesPerPage]) return false;
    if (page->second.reset(file % kFilesPerPage).none()) unread_.erase(page);
    used_bytes_ += bytes;
    return true;
  }

  bool HasUnread() const { return !unread_.empty(); }
  bool IsMostlyUnread() const { return 2 * used_bytes_ < prefetched_bytes_; }

 private:
  static constexpr std::size_t kFilesPerPage = 1024;  // Files' inode numbers are consecutive.

  std::unordered_map<std::uint64_t, std::bitset<kFilesPerPage>> unread_;
  std::uint64_t prefetched_bytes_ = 0;
  std::uint64_t used_bytes_ = 0;
};

}  // namespace warmset::volume
