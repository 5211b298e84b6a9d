#include "cache/fetch/read_ahead.h"

#include <algorithm>

namespace warmset::fetch {
namespace {

// Twice the kernel's read-ahead for the first small read of a large file.
constexpr std::uint64_t kMinStreamBytes = 256 << 10;
constexpr std::uint64_t kWindowPerByteRead = 4;

// The kernel has a few requests of one stream in flight, and our threads see them in any order.
constexpr std::uint64_t kSlackInReads = 3;

// A window is split into at least this many parallel requests.
constexpr std::uint32_t kRunsPerWindow = 8;

// A stream counts as idle after this many reads in a row that belong to other streams.
constexpr std::uint64_t kReadsUntilIdle = 256;

}  // namespace

bool ReadAhead::Stream::IsSequential() const { return continued && bytes_read >= kMinStreamBytes; }

std::vector<BlockRange> ReadAhead::Observe(std::uint64_t file, std::uint64_t file_bytes,
                                           std::uint64_t offset, std::uint64_t size) {
  Stream& stream = FindOrAddStream(file, offset, size);
  stream.continued |= stream.bytes_read > 0 && offset == stream.position;
  stream.position = std::max(stream.position, offset + size);
  stream.bytes_read += size;
  stream.last_read = ++reads_;
  if (!stream.IsSequential()) return {};

  const std::uint64_t window = WindowOf(stream);
  const std::uint32_t run = std::max(BlocksIn(window) / kRunsPerWindow, 1U);
  const std::uint32_t end = BlocksIn(stream.position + window);
  const std::uint32_t file_end = BlocksIn(file_bytes);

  std::vector<BlockRange> runs;
  std::uint32_t next = std::max(stream.fetched_end, BlocksIn(stream.position));
  for (; next < file_end && std::min(next + run, file_end) <= end; next += run) {
    runs.push_back({next, std::min(next + run, file_end)});
  }
  stream.fetched_end = next;
  return runs;
}

ReadAhead::Stream& ReadAhead::FindOrAddStream(std::uint64_t file, std::uint64_t offset,
                                              std::uint64_t size) {
  const std::uint64_t slack = kSlackInReads * size;
  const auto found = std::ranges::find_if(streams_, [&](const Stream& stream) {
    return stream.file == file && offset + slack >= stream.position &&
           offset <= stream.position + slack;
  });
  if (found != streams_.end()) return *found;
  Stream& oldest = *std::ranges::min_element(streams_, {}, &Stream::last_read);
  return oldest = {.file = file, .position = offset};
}

// Active streams share the maximum window, since all that they prefetch may have to stay in memory.
std::uint64_t ReadAhead::WindowOf(const Stream& stream) const {
  const std::uint64_t active = std::ranges::count_if(streams_, [&](const Stream& other) {
    return other.IsSequential() && other.last_read + kReadsUntilIdle > reads_;
  });
  return std::min(stream.bytes_read * kWindowPerByteRead,
                  std::max<std::uint64_t>(max_window_ / active, store::kBlockBytes));
}

}  // namespace warmset::fetch
