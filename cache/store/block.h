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

// The span of one checksum, and the alignment of all disk I/O.
inline constexpr std::size_t kPageBytes = 4096;

// Stands for one version of one file in one sharing scope, so the bytes under it never change.
// Files of one directory share the first bytes, which keeps their records together.
using ObjectId = std::array<std::uint8_t, 16>;

struct BlockKey {
  ObjectId object{};
  std::uint32_t index = 0;

  auto operator<=>(const BlockKey&) const = default;
};

// Bytes in memory, with a share in whatever keeps them there.
struct SharedBytes {
  std::shared_ptr<const void> backing;
  std::span<const char> bytes;
};

}  // namespace warmset::store
