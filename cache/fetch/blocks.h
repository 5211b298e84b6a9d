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

// The most that one request to an origin asks for.
inline constexpr std::uint32_t kMaxBlocksPerRun = 8;

// Nodes share a file out in stripes of this many blocks, so that requests stay long.
inline constexpr std::uint32_t kStripeBlocks = kMaxBlocksPerRun;

// Blocks `first` up to, but not including, `end`.
struct BlockRange {
  std::uint32_t first = 0;
  std::uint32_t end = 0;

  // Takes in `block`, if it comes next and one request would still do.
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
struct Source {
  origin::Object object;
  store::ObjectId id{};

  store::BlockKey Key(std::uint32_t block) const { return {id, block}; }
  BlockRange AllBlocks() const { return {0, BlocksIn(object.size)}; }
  std::uint64_t BytesIn(BlockRange range) const {
    return std::min<std::uint64_t>(object.size, range.end * store::kBlockBytes) -
           range.first * store::kBlockBytes;
  }
};

// Equal for the same object, through whichever source it is reached. Its `location` has its sharing
// scope in it. The hash is cryptographic, so that nobody can name an object to collide with another
// scope's.
store::ObjectId Identify(std::string_view location, const origin::Object& object);

// Equal for the blocks of one stripe. Every node of a cluster must get the same.
std::uint64_t HashOfStripe(const store::BlockKey& key);
inline std::size_t SlotOf(const store::BlockKey& key) { return HashOfStripe(key) % kSlots; }

// The parts of a file that fall into `slots`.
std::vector<BlockRange> PartsIn(const Slots& slots, const Source& source);

// The runs of blocks in `range` that the store lacks, none longer than kMaxBlocksPerRun.
std::vector<BlockRange> MissingIn(store::Store& store, const Source& source, BlockRange range);

// Memory that Store::Read can use.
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
