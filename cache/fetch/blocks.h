#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <string_view>
#include <vector>

#include "base/slots.h"
#include "cache/origin/origin.h"
#include "cache/store/store.h"

namespace warmset::fetch {

// The maximum number of blocks in one request to an origin.
inline constexpr std::uint32_t kMaxBlocksPerRun = 8;

// A file is divided among nodes in stripes of this many blocks, so that requests stay large.
inline constexpr std::uint32_t kStripeBlocks = kMaxBlocksPerRun;

// Blocks `first` up to, but not including, `end`.
struct BlockRange {
  std::uint32_t first = 0;
  std::uint32_t end = 0;

  // Adds `block` and returns true, if it is the next block and the range still fits in one request.
  bool Extend(std::uint32_t block) {
    if (block != end || end - first >= kMaxBlocksPerRun) return false;
    ++end;
    return true;
  }

  bool operator==(const BlockRange&) const = default;
};

constexpr std::uint32_t BlocksIn(std::uint64_t bytes) {
  return (bytes + store::kBlockBytes - 1) / store::kBlockBytes;
}

// One version of one file, as both the origin and the store know it.
struct SourceObject {
  origin::Object object;
  store::ObjectId id{};

  store::BlockKey Key(std::uint32_t block) const { return {id, block}; }
  BlockRange AllBlocks() const { return {0, BlocksIn(object.size)}; }
  std::uint64_t BytesIn(BlockRange range) const {
    return std::min<std::uint64_t>(object.size, range.end * store::kBlockBytes) -
           range.first * store::kBlockBytes;
  }
};

// Returns the object's id, which is the same whichever source the object is reached through.
// `location` includes the sharing scope. The hash is cryptographic, so that a user cannot choose an
// object name that collides with an object in another scope.
store::ObjectId Identify(std::string_view location, const origin::Object& object);

// The same for all blocks of one stripe. Every node of a cluster must compute the same value.
std::uint64_t HashOfStripe(const store::BlockKey& key);
inline std::size_t SlotOf(const store::BlockKey& key) { return HashOfStripe(key) % kSlots; }

// The parts of a file that fall into `slots`.
std::vector<BlockRange> PartsIn(const Slots& slots, const SourceObject& source);

// The runs of blocks in `range` that are not in the store, each at most kMaxBlocksPerRun long.
std::vector<BlockRange> MissingIn(store::Store& store, const SourceObject& source,
                                  BlockRange range);

// A page-aligned buffer for Store::Read.
class Scratch {
 public:
  explicit Scratch(std::size_t size) : bytes_(new(kAlignment) char[size]), size_(size) {}
  std::span<char> span() const { return {bytes_.get(), size_}; }

 private:
  static constexpr std::align_val_t kAlignment{store::kPageBytes};
  struct Delete {
    void operator()(char* bytes) const { operator delete[](bytes, kAlignment); }
  };

  std::unique_ptr<char[], Delete> bytes_;
  std::size_t size_;
};

}  // namespace warmset::fetch
