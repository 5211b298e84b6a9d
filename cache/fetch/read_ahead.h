#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <vector>

#include "cache/fetch/blocks.h"
#include "cache/fetch/fetcher.h"

namespace warmset::fetch {

// Decides how much to fetch for the reads of a volume's large files. Does no I/O, and reads no
// clock. Not thread-safe.
//
// The file system does not implement FUSE OPEN, so there are no file handles to identify readers.
// Instead, this class tracks streams: sequences of reads that each start where an earlier one
// ended. A file may have several. It tells these patterns apart:
//   In order: a stream's window is a few times what it reads in one round trip to the origin. It
//     opens quickly while the reader waits, and closes when the reader is slow.
//   At random: a miss fetches only its own bytes, until the same bytes miss again.
//   Throughout, as a mapped file of weights is read: the rest of the file is fetched too.
//   Footer first, as Parquet is read: the reader may want few columns, so windows stay short.
class ReadAhead {
 public:
  struct Read {
    std::uint64_t file = 0;
    std::uint64_t file_bytes = 0;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    bool missed = false;
    absl::Time time;
    bool unrequested = false;  // It missed, and its block is not on its way.
  };

  struct Advice {
    bool whole_blocks = true;           // For a miss: whether to fetch and store its blocks.
    std::vector<BlockRange> prefetch;   // Nearest first.
    BlockRange needed_soon;             // What a reader that has to wait will read next.
    std::optional<std::uint32_t> load;  // For a hit: a block to read from the disk ahead of time.
    bool finishes_file = false;         // Nearly all of the file has now been read.
    bool file_missed = false;           // Some read of the file has missed.
  };

  Advice Observe(const Read& read, const Fetcher::Conditions& conditions);

 private:
  // The bytes that were read lately: older ones count exponentially less.
  struct RecentBytes {
    void Add(const Read& read, absl::Duration memory);

    double bytes = 0;
    absl::Time time;
  };

  struct File {
    std::uint64_t id = 0;
    std::uint64_t last_read = 0;  // The value of `reads_` at its last read.
    std::uint64_t bytes_read = 0;
    std::uint64_t longest_stream = 0;
    std::uint64_t streams = 0;
    std::bitset<16> started_in;  // The parts of the file in which a stream has started.
    std::uint64_t sequential_streams = 0;
    std::uint32_t swept_end = 0;
    bool footer_first = false;
    bool missed = false;
    bool has_holes = false;  // Some miss did not fetch its blocks.
    bool finished = false;
  };

  struct Stream {
    std::uint64_t file = 0;
    std::uint64_t last_read = 0;
    std::uint64_t position = 0;
    std::uint64_t bytes_read = 0;
    std::uint32_t fetched_end = 0;    // Blocks before this one have been requested.
    std::uint32_t refetched_end = 0;  // Blocks before this one are not requested a third time.
    std::uint32_t loaded_end = 0;     // Blocks before this one are not advised for loading again.
    bool continued = false;           // Some read began exactly where another had ended.
    bool sequential = false;
    RecentBytes recent;
  };

  File& FindOrAddFile(const Read& read);
  Stream& FindOrAddStream(const Read& read, File& file);
  bool IsSelective(const File& file) const;
  bool NeedsWholeBlocks(const Read& read, const File& file, const Stream& stream);
  bool MissedBefore(const Read& read);
  std::uint64_t WindowOf(const Stream& stream, const File& file, std::uint64_t max_bytes) const;
  static void Advance(Stream& stream, std::uint64_t window, const Read& read, Advice& advice);
  static std::optional<std::uint32_t> NextToLoad(Stream& stream, const Read& read);
  void Sweep(File& file, const Read& read, const Fetcher::Conditions& conditions,
             Advice& advice) const;

  std::uint64_t reads_ = 0;
  RecentBytes recent_;           // Of all streams.
  bool finishes_files_ = false;  // Some reader has read a whole file.
  std::array<File, 64> files_;
  std::array<Stream, 128> streams_;
  // A hash set of the reads that fetched only their own bytes.
  std::vector<bool> partial_reads_;
  std::size_t partial_read_count_ = 0;
};

}  // namespace warmset::fetch
