#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cache/fetch/blocks.h"

namespace warmset::fetch {

// Decides which blocks of large files to read ahead. Does no I/O. Not thread-safe.
//
// The file system does not implement FUSE OPEN, so there are no file handles to identify readers.
// Instead, this class tracks streams: sequences of reads that each start where an earlier one
// ended. A file may have several. A stream's window is a few times what it has read, so reading a
// header triggers no read-ahead, and neither do random reads.
class ReadAhead {
 public:
  explicit ReadAhead(std::uint64_t max_window_bytes) : max_window_(max_window_bytes) {}

  // Records a read, and returns the runs of blocks to prefetch now, nearest first.
  std::vector<BlockRange> Observe(std::uint64_t file, std::uint64_t file_bytes,
                                  std::uint64_t offset, std::uint64_t size);

 private:
  struct Stream {
    std::uint64_t file = 0;
    std::uint64_t position = 0;
    std::uint64_t bytes_read = 0;
    std::uint32_t fetched_end = 0;  // Blocks before this one have been requested.
    std::uint64_t last_read = 0;    // The value of `reads_` at its last read.
    bool continued = false;         // Some read began exactly where another had ended.

    bool IsSequential() const;
  };

  Stream& FindOrAddStream(std::uint64_t file, std::uint64_t offset, std::uint64_t size);
  std::uint64_t WindowOf(const Stream& stream) const;

  std::uint64_t max_window_;
  std::uint64_t reads_ = 0;
  std::array<Stream, 128> streams_;
};

}  // namespace warmset::fetch
