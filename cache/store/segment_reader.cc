#include "cache/store/segment_reader.h"

#include <sys/resource.h>

#include <algorithm>

namespace warmset::store {
namespace {

constexpr std::uint64_t kChanging = 1;  // One reader of segment 0, which does not exist.

constexpr std::uint64_t IdleState(SegmentId segment) { return std::uint64_t{segment} << 32; }
constexpr SegmentId SegmentOf(std::uint64_t state) { return state >> 32; }

// Up to enough open segments for 4 TiB, but only an eighth of the process's descriptor limit.
std::size_t SlotCount() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<std::size_t>(limit.rlim_cur / 8, 16, 16384);
}

}  // namespace

SegmentReader::SegmentReader(std::string directory, FileSystem& files)
    : directory_(std::move(directory)), files_(files), slots_(SlotCount()) {}

std::string SegmentReader::PathOf(SegmentId segment) const {
  return fmt::format("{}/{:08x}", directory_, segment);
}

absl::StatusOr<std::span<const char>> SegmentReader::Read(const BlockKey& key,
                                                          const Location& location,
                                                          std::size_t offset, std::size_t size,
                                                          std::span<char> scratch,
                                                          ReadAround* around) {
  // Checksums are aligned to the start of the block, but I/O to the start of the file.
  const Extent& extent = location.extent;
  const std::size_t first = PageFloor(offset);
  const std::size_t checked =
      std::min<std::size_t>(PageCeiling(offset + size), extent.length) - first;
  const std::size_t lead = extent.offset % kPageBytes;
  const std::uint64_t start = PageFloor(extent.offset) + first;
  const std::span<char> pages = scratch.first(PageCeiling(lead + checked));
  const std::span<const char> wanted = scratch.subspan(lead + offset - first, size);
  const auto is_intact = [&] { return Verify(key, location, first, pages.subspan(lead, checked)); };

  const auto read_chunk = [&](std::uint64_t at, std::span<char> out) {
    return ReadPages(extent.segment, at, out).ok();
  };
  if (around != nullptr && around->Read(extent, start, pages, read_chunk) && is_intact())
    return wanted;

  const absl::Status status = ReadPages(extent.segment, start, pages);
  if (!status.ok()) [[unlikely]] {
    return Error(absl::IsOutOfRange(status) ? Code::kDataLoss : status.code(), "{}: {}",
                 PathOf(extent.segment), Message(status));
  }
  if (!is_intact()) [[unlikely]] {
    return Error(Code::kDataLoss, "{}: the block at byte {} fails its checksum",
                 PathOf(extent.segment), extent.offset);
  }
  return wanted;
}

absl::Status SegmentReader::ReadPages(SegmentId segment, std::uint64_t offset,
                                      std::span<char> out) {
  Slot& slot = slots_[segment % slots_.size()];
  std::uint64_t state = slot.state.load();
  while (SegmentOf(state) == segment) {
    if (!slot.state.compare_exchange_weak(state, state + 1)) continue;
    absl::Status status = files_.Read(slot.file.get(), offset, out);
    --slot.state;
    return status;
  }

  ASSIGN_OR_RETURN(Fd file, files_.Open(PathOf(segment), FileSystem::Access::kRead));
  absl::Status status = files_.Read(file.get(), offset, out);
  state = IdleState(SegmentOf(slot.state.load()));
  if (status.ok() && slot.state.compare_exchange_strong(state, kChanging)) {
    std::swap(slot.file, file);
    slot.state = IdleState(segment);
  }
  return status;
}

void SegmentReader::Close(SegmentId segment) {
  Slot& slot = slots_[segment % slots_.size()];
  std::uint64_t state = IdleState(segment);
  if (!slot.state.compare_exchange_strong(state, kChanging)) return;
  slot.file = Fd();
  slot.state = 0;
}

}  // namespace warmset::store
