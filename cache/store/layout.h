#pragma once

// Where blocks lie in segment files, and how their bytes are checked.

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "cache/store/block.h"

namespace warmset::store {

using SegmentId = std::uint32_t;  // From 1, rising.

struct Place {
  SegmentId segment = 0;
  std::uint32_t offset = 0;
  std::uint32_t length = 0;

  bool operator==(const Place&) const = default;
};

inline constexpr std::size_t kChecksumBytes = 4;
inline constexpr std::size_t kMaxChecksumBytes = kBlockBytes / kPageBytes * kChecksumBytes;

// What the map says of a block.
struct Location {
  Place place;
  std::array<char, kMaxChecksumBytes> checksums;  // Unset past the block's end.
};

constexpr std::size_t PagesFor(std::size_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes; }
constexpr std::size_t PageFloor(std::size_t bytes) { return bytes / kPageBytes * kPageBytes; }
constexpr std::size_t PageCeiling(std::size_t bytes) { return PagesFor(bytes) * kPageBytes; }

// Where a block goes after bytes that stop at `end`: there, unless it would touch an extra page.
constexpr std::size_t PackAfter(std::size_t end, std::size_t size) {
  return PagesFor(end % kPageBytes + size) == PagesFor(size) ? end : PageCeiling(end);
}

// The object, then the index in big-endian, so that a file's blocks sort in order.
class KeyBytes {
 public:
  static constexpr std::size_t kSize = sizeof(ObjectId) + sizeof(std::uint32_t);

  explicit KeyBytes(const BlockKey& key);
  std::string_view view() const { return {bytes_.data(), bytes_.size()}; }

 private:
  std::array<char, kSize> bytes_;
};

std::uint32_t Checksum(std::string_view bytes, std::uint64_t salt = 0);

// One checksum for each kPageBytes of the block. They are salted with the key, the length and the
// position, so whatever a damaged map points at, no bytes pass but the right ones.
std::string ChecksumsOf(const BlockKey& key, std::span<const char> block);

// Checks `bytes`: whole spans of the block from `offset`, of which only the block's last is short.
bool Verify(const BlockKey& key, const Location& location, std::size_t offset,
            std::span<const char> bytes);

// Memory that O_DIRECT accepts. It is not touched until it is used.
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
