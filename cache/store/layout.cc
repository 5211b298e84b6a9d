#include "cache/store/layout.h"

#ifdef HAVE_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

#include <algorithm>

#include "base/bytes.h"

namespace warmset::store {
namespace {

std::uint64_t Salt(const BlockKey& key, std::size_t length) {
  return XXH3_64bits_withSeed(KeyBytes(key).view().data(), KeyBytes::kSize, length);
}

std::string_view SpanAt(std::span<const char> bytes, std::size_t at) {
  return std::string_view(bytes.data(), bytes.size()).substr(at, kPageBytes);
}

}  // namespace

KeyBytes::KeyBytes(const BlockKey& key) {
  auto* out = std::ranges::copy(key.object, bytes_.data()).out;
  for (int shift = 24; shift >= 0; shift -= 8) *out++ = static_cast<char>(key.index >> shift);
}

std::uint32_t Checksum(std::string_view bytes, std::uint64_t salt) {
  return static_cast<std::uint32_t>(XXH3_64bits_withSeed(bytes.data(), bytes.size(), salt));
}

std::string ChecksumsOf(const BlockKey& key, std::span<const char> block) {
  const std::uint64_t salt = Salt(key, block.size());
  std::string checksums;
  checksums.reserve(PagesFor(block.size()) * kChecksumBytes);
  for (std::size_t at = 0; at < block.size(); at += kPageBytes) {
    AppendFixed32(checksums, Checksum(SpanAt(block, at), salt + at));
  }
  return checksums;
}

bool Verify(const BlockKey& key, const Location& location, std::size_t offset,
            std::span<const char> bytes) {
  const std::uint64_t salt = Salt(key, location.extent.length);
  ByteReader expected(std::string_view(location.checksums.data(), location.checksums.size())
                          .substr(offset / kPageBytes * kChecksumBytes));
  for (std::size_t at = 0; at < bytes.size(); at += kPageBytes) {
    if (Checksum(SpanAt(bytes, at), salt + offset + at) != expected.Fixed32()) return false;
  }
  return true;
}

}  // namespace warmset::store
