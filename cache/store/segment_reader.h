#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cache/store/file_system.h"
#include "cache/store/layout.h"

namespace warmset::store {

// Reads and checks blocks, keeping a bounded number of segment files open. Safe to call from many
// threads; takes no lock, and allocates only to open a file.
class SegmentReader {
 public:
  SegmentReader(std::string directory, FileSystem& files);

  // The bytes at `offset` in the block, which must lie within it. `scratch` is as for Store::Read.
  //   DataLoss: they fail their check, or the file ends too soon.  NotFound: the file is gone.
  absl::StatusOr<std::span<const char>> Read(const BlockKey& key, const Location& location,
                                             std::size_t offset, std::size_t size,
                                             std::span<char> scratch);

  // Closes a removed segment, unless it is being read. One left open takes no space.
  void Close(SegmentId segment);

  const std::string& directory() const { return directory_; }
  std::string PathOf(SegmentId segment) const;

 private:
  // `state` is the segment in its high half and the number of readers in its low half. Whoever
  // turns a state with no readers into kChanging may replace `file`.
  struct alignas(64) Slot {
    std::atomic<std::uint64_t> state = 0;
    Fd file;
  };

  absl::Status ReadPages(SegmentId segment, std::uint64_t offset, std::span<char> out);

  const std::string directory_;
  FileSystem& files_;
  std::vector<Slot> slots_;  // A segment has one: its number modulo their count.
};

}  // namespace warmset::store
