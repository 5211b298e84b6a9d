#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cache/fetch/blocks.h"

namespace warmset::fetch {

// Decides what to fetch ahead of the readers of large files. It does no I/O and takes no lock.
//
// With no OPEN there are no handles, so a reader is known only as a stream: reads that go on from
// where others ended. A file may have several. A stream earns a window of a few times what it has
// read, so a glance at a header costs nothing, and random reads never earn one.
class ReadAhead {
 public:
  explicit ReadAhead(std::uint64_t max_window_bytes) : max_window_(max_window_bytes) {}

  // Notes a read, and returns the runs of blocks to fetch now, nearest first.
  std::vector<BlockRange> Observe(std::uint64_t file, std::uint64_t file_bytes,
                                  std::uint64_t offset, std::uint64_t size);

 private:
  struct Stream {
    std::uint64_t file = 0;
    std::uint64_t position = 0;
    std::uint64_t bytes_read = 0;
    std::uint32_t fetched_end = 0;  // Blocks before this have been asked for.
    std::uint64_t last_read = 0;    // By `reads_`.
    bool continued = false;         // Some read began just where another had ended.

    bool IsSequential() const;
  };

  Stream& Follow(std::uint64_t file, std::uint64_t offset, std::uint64_t size);
  std::uint64_t WindowOf(const Stream& stream) const;

  std::uint64_t max_window_;
  std::uint64_t reads_ = 0;
  std::array<Stream, 128> streams_;
};

}  // namespace warmset::fetch
