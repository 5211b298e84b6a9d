#pragma once

// The placement of blocks in segment files, and their checksums.

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "cache/store/block.h"

namespace warmset::store {

using SegmentId = std::uint32_t;  // Assigned in increasing order, starting at 1.

// The byte range that a block occupies in a segment file.
struct Extent {
  SegmentId segment = 0;
  std::uint32_t offset = 0;
  std::uint32_t length = 0;

  bool operator==(const Extent&) const = default;
};

inline constexpr std::size_t kChecksumBytes = 4;
inline constexpr std::size_t kMaxChecksumBytes = kBlockBytes / kPageBytes * kChecksumBytes;

// A block's record in the block map.
struct Location {
  Extent extent;
  std::array<char, kMaxChecksumBytes> checksums;  // Unset past the block's end.
};

constexpr std::size_t PagesFor(std::size_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes; }
constexpr std::size_t PageFloor(std::size_t bytes) { return bytes / kPageBytes * kPageBytes; }
constexpr std::size_t PageCeiling(std::size_t bytes) { return PagesFor(bytes) * kPageBytes; }

// The offset for a block of `size` bytes that follows data ending at `end`. That is `end` itself,
// unless the block would then span an extra page; in that case it is the next page boundary.
constexpr std::size_t PackAfter(std::size_t end, std::size_t size) {
  return PagesFor(end % kPageBytes + size) == PagesFor(size) ? end : PageCeiling(end);
}

// An encoded BlockKey: the object id, then the big-endian index, so a file's blocks sort in order.
class KeyBytes {
 public:
  static constexpr std::size_t kSize = sizeof(ObjectId) + sizeof(std::uint32_t);

  explicit KeyBytes(const BlockKey& key);
  std::string_view view() const { return {bytes_.data(), bytes_.size()}; }

 private:
  std::array<char, kSize> bytes_;
};

std::uint32_t Checksum(std::string_view bytes, std::uint64_t salt = 0);

// Returns one checksum for each kPageBytes of the block. Each is salted with the key, the block's
// length and the offset, so other data fails verification even if a damaged map points to it.
std::string ChecksumsOf(const BlockKey& key, std::span<const char> block);

// Verifies `bytes`, which start at the page-aligned `offset` in the block. They must be whole
// pages, except that the block's last page may be short.
bool Verify(const BlockKey& key, const Location& location, std::size_t offset,
            std::span<const char> bytes);

// A page-aligned buffer for O_DIRECT. It is uninitialized, so unused pages take no memory.
class PageBuffer {
 public:
  explicit PageBuffer(std::size_t bytes) : pages_(new Page[PagesFor(bytes)]), size_(bytes) {}
  std::span<char> bytes() { return {reinterpret_cast<char*>(pages_.get()), size_}; }

 private:
  struct alignas(kPageBytes) Page {
    std::array<char, kPageBytes> bytes;
  };

  std::unique_ptr<Page[]> pages_;
  std::size_t size_;
};

}  // namespace warmset::store
