#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <optional>

#include "cache/fetch/blocks.h"

namespace warmset::fetch {

// Caches the id and size of recently read files, which is all that a cache hit needs. Later reads
// can then skip the index lookup and the hashing. `file` is a number that identifies one version of
// one file on this node, so entries never go stale.
//
// Lock-free, and safe to call from many threads. Each entry has a checksum over the file number,
// the id (itself a hash) and the size, so an entry torn by concurrent writers matches no file.
class RecentFiles {
 public:
  // Consecutive file numbers collide only when the table is full. Untouched pages use no memory.
  explicit RecentFiles(std::size_t max_bytes)
      : count_(std::bit_floor(max_bytes / sizeof(Entry))),
        entries_(static_cast<Entry*>(std::calloc(count_, sizeof(Entry))), std::free) {
    if (!entries_) throw std::bad_alloc();
  }

  // The returned SourceObject has no key or version, so it can be used with the store but not the
  // origin.
  std::optional<SourceObject> Find(std::uint64_t file) const {
    Entry entry;
    std::ranges::transform(EntryOf(file), entry.begin(), [](std::uint64_t& word) {
      return std::atomic_ref(word).load(std::memory_order_relaxed);
    });
    const auto [low, high, size, checksum] = entry;
    if (checksum != Checksum(file, low, high, size)) return std::nullopt;
    return SourceObject{.object = {.size = size},
                        .id = std::bit_cast<store::ObjectId>(std::array{low, high})};
  }

  void Add(std::uint64_t file, const SourceObject& source) {
    const auto [low, high] = std::bit_cast<std::array<std::uint64_t, 2>>(source.id);
    const Entry entry{low, high, source.object.size, Checksum(file, low, high, source.object.size)};
    for (std::size_t word = 0; word < entry.size(); ++word) {
      std::atomic_ref(EntryOf(file)[word]).store(entry[word], std::memory_order_relaxed);
    }
  }

 private:
  using Entry = std::array<std::uint64_t, 4>;

  // The multiplier keeps a difference in `size` from cancelling a difference in `file`.
  static std::uint64_t Checksum(std::uint64_t file, std::uint64_t low, std::uint64_t high,
                                std::uint64_t size) {
    return file ^ low ^ high ^ (size * 0x9e3779b97f4a7c15);
  }

  Entry& EntryOf(std::uint64_t file) const { return entries_[file & (count_ - 1)]; }

  const std::size_t count_;
  const std::unique_ptr<Entry[], decltype(&std::free)> entries_;
};

}  // namespace warmset::fetch
