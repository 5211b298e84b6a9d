#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace warmset::store {

// A file is cached in blocks of this size, the last one shorter. A small file is one block.
inline constexpr std::size_t kBlockBytes = 1 << 20;

// The number of bytes that one checksum covers, and the alignment of all disk I/O.
inline constexpr std::size_t kPageBytes = 4096;

// Identifies one version of one file in one sharing scope, so the data for an id never changes. The
// ids of files in one directory share a prefix, which keeps their records adjacent in the block
// map.
using ObjectId = std::array<std::uint8_t, 16>;

struct BlockKey {
  ObjectId object{};
  std::uint32_t index = 0;

  auto operator<=>(const BlockKey&) const = default;
};

// A view of bytes in memory, with a reference that keeps that memory alive.
struct SharedBytes {
  std::shared_ptr<const void> backing;
  std::span<const char> bytes;
};

}  // namespace warmset::store
