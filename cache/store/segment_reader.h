#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cache/store/file_system.h"
#include "cache/store/layout.h"
#include "cache/store/read_around.h"

namespace warmset::store {

// Reads and verifies blocks, keeping a bounded number of segment files open. Safe to call from many
// threads. Apart from ReadAround, it takes no lock, and allocates only to open a file.
class SegmentReader {
 public:
  SegmentReader(std::string directory, FileSystem& files);

  // Returns `size` bytes at `offset`. The range must lie within the block. `scratch` is as for
  // Store::Read.
  //   DataLoss: a checksum does not match, or the file is too short.
  //   NotFound: the file is gone.
  absl::StatusOr<std::span<const char>> Read(const BlockKey& key, const Location& location,
                                             std::size_t offset, std::size_t size,
                                             std::span<char> scratch, ReadAround* around = nullptr);

  // Closes a removed segment's file, unless it is being read. A file that stays open uses no disk
  // space, because FileSystem::Remove truncates it.
  void Close(SegmentId segment);

  const std::string& directory() const { return directory_; }
  std::string PathOf(SegmentId segment) const;

 private:
  // `state` has the segment id in its high half and the number of readers in its low half. Only the
  // thread that changes a state with no readers to kChanging may replace `file`.
  struct alignas(64) Slot {
    std::atomic<std::uint64_t> state = 0;
    Fd file;
  };

  absl::Status ReadPages(SegmentId segment, std::uint64_t offset, std::span<char> out);

  const std::string directory_;
  FileSystem& files_;
  std::vector<Slot> slots_;  // Indexed by segment id modulo the number of slots.
};

}  // namespace warmset::store
