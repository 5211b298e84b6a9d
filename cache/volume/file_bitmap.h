#pragma once

#include <bitset>
#include <cstdint>
#include <unordered_map>

#include "cache/index/node.h"

namespace warmset::volume {

// A set of files that takes about one bit for each. Not thread-safe.
class FileBitmap {
 public:
  // Each returns whether it changed the set.
  bool Insert(index::Inode file) {
    auto bit = pages_[file / kFilesPerPage][file % kFilesPerPage];
    if (bit) return false;
    bit = true;
    return true;
  }

  bool Erase(index::Inode file) {
    const auto page = pages_.find(file / kFilesPerPage);
    if (page == pages_.end() || !page->second[file % kFilesPerPage]) return false;
    if (page->second.reset(file % kFilesPerPage).none()) pages_.erase(page);
    return true;
  }

  bool empty() const { return pages_.empty(); }

 private:
  static constexpr std::size_t kFilesPerPage = 1024;  // Files' inode numbers are consecutive.

  std::unordered_map<std::uint64_t, std::bitset<kFilesPerPage>> pages_;
};

}  // namespace warmset::volume
