#include "cache/fetch/read_ahead.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/config/units.h"

namespace warmset::fetch {
namespace {

using store::kBlockBytes;

// More than the kernel reads for a file's header, including its own read-ahead.
constexpr std::uint64_t kMinStreamBytes = kMiB;

// The kernel has a few requests of one stream in flight, and our threads see them in any order.
constexpr std::uint64_t kSlackInReads = 3;

// A stream counts as idle after this many reads in a row that belong to other streams.
constexpr std::uint64_t kReadsUntilIdle = 256;

// A window is this many times what was read in about the last one and a half round trips. A request
// of the largest size takes about three, so a steady stream has three times the window that it
// needs.
constexpr double kWindowGain = 6;
constexpr absl::Duration kMinRateMemory = absl::Milliseconds(50);
constexpr std::uint64_t kMinWindowBytes = 64 * kMiB;

// After streams of this length, the file's other streams are expected to be long too.
constexpr std::uint64_t kLongStreamBytes = 8 * kMiB;

// A request is at most this fraction of its distance from the reader, who needs near blocks soon.
constexpr std::uint32_t kRunsPerDistance = 8;
constexpr std::uint32_t kBlocksNeededSoon = 128;

// A long stream's blocks are read from the disk this far ahead, if it has lately read so much. A
// slower stream hardly waits for the disk, and would hold the memory for long.
constexpr std::uint32_t kBlocksLoadedAhead = 4;
constexpr double kMinRecentBytesToLoad = 2 * kMiB;

// A file up to this size is fetched in whole blocks, however it is read.
constexpr std::uint64_t kMaxWholeFileBytes = kStripeBlocks * kBlockBytes;
// So is a read of this size, such as the kernel makes for a page fault.
constexpr std::uint64_t kLargeReadBytes = 128 * kKiB;

// In a file that is read selectively, a stream fetches whole blocks from this length on, and its
// window is this fraction of the rest of its length. The kernel already reads up to 1 MiB past the
// end of each column.
constexpr std::uint64_t kMinSelectiveStreamBytes = 8 * kMiB;
constexpr std::uint64_t kSelectiveWindowDivisor = 3;
constexpr std::uint64_t kStreamsOfSelectiveReader = 4;

// A file is read throughout once streams have started in this many of its parts, or in two if they
// are long, and have read this fraction of it. Each byte that is read then pays for kSweepGain
// more.
constexpr std::size_t kPartsForSweep = 4;
constexpr std::uint64_t kSweepThresholdDivisor = 256;
constexpr std::uint64_t kSweepGain = 32;

constexpr std::size_t kPartialReadBits = 1 << 20;
constexpr std::size_t kMaxPartialReads = kPartialReadBits / 64;

}  // namespace

void ReadAhead::RecentBytes::Add(const Read& read, absl::Duration memory) {
  const absl::Duration age = std::max(read.time - time, absl::ZeroDuration());
  bytes = bytes * std::exp(-absl::FDivDuration(age, memory)) + static_cast<double>(read.size);
  time = read.time;
}

ReadAhead::Advice ReadAhead::Observe(const Read& read, const Fetcher::Conditions& conditions) {
  File& file = FindOrAddFile(read);
  Stream& stream = FindOrAddStream(read, file);
  stream.last_read = file.last_read = ++reads_;
  stream.continued |= stream.bytes_read > 0 && read.offset == stream.position;
  stream.position = std::max(stream.position, read.offset + read.size);
  stream.bytes_read += read.size;
  file.bytes_read += read.size;
  file.longest_stream = std::max(file.longest_stream, stream.bytes_read);
  file.missed |= read.missed;
  // A stream may outlive the record of its file.
  file.streams = std::max<std::uint64_t>(file.streams, 1);
  const bool expected = read.missed && file.bytes_read / file.streams >= kLongStreamBytes;
  if (!stream.sequential &&
      (expected || (stream.continued && stream.bytes_read >= kMinStreamBytes))) {
    stream.sequential = true;
    ++file.sequential_streams;
  }

  Advice advice{.file_missed = file.missed};
  if (read.missed) advice.whole_blocks = NeedsWholeBlocks(read, file, stream);
  file.has_holes |= !advice.whole_blocks;
  if (file.bytes_read >= read.file_bytes / 8 * 7 && file.longest_stream >= kMinStreamBytes)
    advice.finishes_file = !std::exchange(file.finished, true);
  finishes_files_ |= advice.finishes_file && read.file_bytes > kMaxWholeFileBytes;

  const absl::Duration memory = std::max(conditions.latency * 1.5, kMinRateMemory);
  stream.recent.Add(read, memory);
  if (stream.sequential) {
    recent_.Add(read, memory);
    Advance(stream, WindowOf(stream, file, conditions.max_ahead_bytes), read, advice);
  }
  advice.load = NextToLoad(stream, read);
  Sweep(file, read, conditions, advice);
  return advice;
}

ReadAhead::File& ReadAhead::FindOrAddFile(const Read& read) {
  const auto found = std::ranges::find(files_, read.file, &File::id);
  if (found != files_.end()) return *found;
  File& oldest = *std::ranges::min_element(files_, {}, &File::last_read);
  return oldest = {.id = read.file,
                   .footer_first = read.file_bytes > kMaxWholeFileBytes &&
                                   read.offset + kBlockBytes >= read.file_bytes};
}

ReadAhead::Stream& ReadAhead::FindOrAddStream(const Read& read, File& file) {
  const std::uint64_t slack = kSlackInReads * read.size;
  const auto found = std::ranges::find_if(streams_, [&](const Stream& stream) {
    return stream.file == read.file && read.offset + slack >= stream.position &&
           read.offset <= stream.position + slack;
  });
  if (found != streams_.end()) return *found;
  ++file.streams;
  file.started_in.set(read.offset * file.started_in.size() / read.file_bytes);
  Stream& oldest = *std::ranges::min_element(streams_, {}, &Stream::last_read);
  return oldest = {.file = read.file, .position = read.offset};
}

// A reader that has read other files whole is expected to do so again, until it skips about.
bool ReadAhead::IsSelective(const File& file) const {
  return file.footer_first && (!finishes_files_ || file.streams >= kStreamsOfSelectiveReader);
}

bool ReadAhead::NeedsWholeBlocks(const Read& read, const File& file, const Stream& stream) {
  if (read.file_bytes <= kMaxWholeFileBytes) return true;
  const bool likely_to_go_on = IsSelective(file)
                                   ? stream.bytes_read > kMinSelectiveStreamBytes
                                   : stream.continued || stream.sequential || read.offset == 0 ||
                                         read.size >= kLargeReadBytes;
  return likely_to_go_on || MissedBefore(read);
}

bool ReadAhead::MissedBefore(const Read& read) {
  if (partial_read_count_++ % kMaxPartialReads == 0) partial_reads_.assign(kPartialReadBits, false);
  auto bit = partial_reads_[XXH3_64bits_withSeed(&read.offset, sizeof read.offset, read.file) %
                            kPartialReadBits];
  const bool before = bit;
  bit = true;
  return before;
}

// Active streams share `max_bytes`.
std::uint64_t ReadAhead::WindowOf(const Stream& stream, const File& file,
                                  std::uint64_t max_bytes) const {
  const std::uint64_t active = std::ranges::count_if(streams_, [&](const Stream& other) {
    return other.sequential && other.last_read + kReadsUntilIdle > reads_ &&
           other.recent.time >= stream.recent.time - absl::Seconds(10);
  });
  double recent = stream.recent.bytes;
  // A reader that has moved on to another file or tensor keeps its pace.
  if (file.missed && (finishes_files_ || file.longest_stream >= kLongStreamBytes))
    recent = std::max(recent, recent_.bytes / static_cast<double>(active));
  // A reader of many short records must not pay for a fast start at each.
  const std::uint64_t opening_gain = file.streams <= 2 ? 16 : 4;
  std::uint64_t window = std::max(static_cast<std::uint64_t>(kWindowGain * recent),
                                  std::min(opening_gain * stream.bytes_read, kMinWindowBytes));
  if (IsSelective(file)) {
    const std::uint64_t beyond =
        stream.bytes_read - std::min(stream.bytes_read, kMinSelectiveStreamBytes);
    // Less one block, because its end is rounded up to one.
    window =
        std::max(std::min(beyond / kSelectiveWindowDivisor, window), kBlockBytes) - kBlockBytes;
  }
  return std::min(window, std::max<std::uint64_t>(max_bytes / active, kBlockBytes));
}

void ReadAhead::Advance(Stream& stream, std::uint64_t window, const Read& read, Advice& advice) {
  const std::uint32_t reader = BlocksIn(stream.position);
  const std::uint32_t window_end = BlocksIn(stream.position + window);
  const std::uint32_t file_end = BlocksIn(read.file_bytes);
  if (read.missed) advice.needed_soon = {reader, std::min(window_end, reader + kBlocksNeededSoon)};
  std::uint32_t& next = stream.fetched_end;
  // What was fetched ahead has failed, or found no room. It may again, so ask only once more.
  if (read.unrequested && reader > stream.refetched_end)
    stream.refetched_end = std::exchange(next, 0);
  for (next = std::max(next, reader); next < file_end;) {
    const std::uint32_t run =
        std::bit_floor(std::clamp((next - reader) / kRunsPerDistance, 1U, kMaxBlocksPerRun));
    const std::uint32_t end = std::min((next / run + 1) * run, file_end);  // Within one stripe.
    if (end > window_end) return;
    advice.prefetch.push_back({std::exchange(next, end), end});
  }
}

// Starts past the block after the reader's, which the kernel may have asked for already.
std::optional<std::uint32_t> ReadAhead::NextToLoad(Stream& stream, const Read& read) {
  if (read.missed || stream.bytes_read < kLongStreamBytes || read.size < kLargeReadBytes ||
      stream.recent.bytes < kMinRecentBytesToLoad) {
    return std::nullopt;
  }
  const std::uint32_t reader = BlocksIn(stream.position);
  const std::uint32_t next = std::max(stream.loaded_end, reader + 1);
  if (next >= std::min(reader + kBlocksLoadedAhead, BlocksIn(read.file_bytes))) return std::nullopt;
  stream.loaded_end = next + 1;
  return next;
}

// Fetches a file from its start, if it is read throughout. That also fills the holes in a file that
// has mostly been read.
void ReadAhead::Sweep(File& file, const Read& read, const Fetcher::Conditions& conditions,
                      Advice& advice) const {
  const bool in_long_streams =
      file.sequential_streams > 1 && file.longest_stream >= kLongStreamBytes;
  const bool throughout = !IsSelective(file) &&
                          file.started_in.count() >= (in_long_streams ? 2 : kPartsForSweep) &&
                          file.bytes_read >= read.file_bytes / kSweepThresholdDivisor;
  const bool mostly = file.has_holes && file.bytes_read >= read.file_bytes / 3 * 2;
  if (!(throughout && file.missed) && !mostly) return;
  const std::uint64_t max_pending = std::min(conditions.max_ahead_bytes, conditions.room_bytes / 2);
  if (conditions.pending_bytes >= max_pending) return;
  const std::uint64_t allowed =
      file.swept_end * kBlockBytes + max_pending - conditions.pending_bytes;
  const std::uint64_t paid_for = std::min(kSweepGain * file.bytes_read, allowed);
  const std::uint32_t end = paid_for >= read.file_bytes
                                ? BlocksIn(read.file_bytes)
                                : paid_for / kBlockBytes / kStripeBlocks * kStripeBlocks;
  if (end > file.swept_end) advice.prefetch.push_back({std::exchange(file.swept_end, end), end});
}

}  // namespace warmset::fetch
