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
#include "cache/index/node.h"

namespace warmset::volume {

// The ids and sizes of the files that were read lately, which is all that a hit needs. It spares
// later epochs the index and the hashing. An inode's id never changes, so no entry goes stale.
//
// Safe to call from many threads, with no lock. An entry is sealed with its inode and its own
// words, of which the id is a hash, so one that two writers have mixed matches no inode.
class RecentFiles {
 public:
  RecentFiles() : entries_(static_cast<Entry*>(std::calloc(kEntries, sizeof(Entry))), std::free) {
    if (!entries_) throw std::bad_alloc();
  }

  // A source with no key or version: good for the store, and not for the origin.
  std::optional<fetch::Source> Find(index::Inode file) const {
    Entry entry;
    std::ranges::transform(EntryOf(file), entry.begin(), [](std::uint64_t& word) {
      return std::atomic_ref(word).load(std::memory_order_relaxed);
    });
    const auto [low, high, size, seal] = entry;
    if (seal != Seal(file, low, high, size)) return std::nullopt;
    return fetch::Source{.object = {.size = size},
                         .id = std::bit_cast<store::ObjectId>(std::array{low, high})};
  }

  void Add(index::Inode file, const fetch::Source& source) {
    const auto [low, high] = std::bit_cast<std::array<std::uint64_t, 2>>(source.id);
    const Entry entry{low, high, source.object.size, Seal(file, low, high, source.object.size)};
    for (std::size_t word = 0; word < entry.size(); ++word) {
      std::atomic_ref(EntryOf(file)[word]).store(entry[word], std::memory_order_relaxed);
    }
  }

 private:
  using Entry = std::array<std::uint64_t, 4>;

  // Serial numbers are dense, so this many files never collide. Only pages that are used take
  // memory.
  static constexpr std::size_t kEntries = 1 << 20;

  // The multiplier keeps a difference in size from cancelling one in the inode.
  static std::uint64_t Seal(index::Inode file, std::uint64_t low, std::uint64_t high,
                            std::uint64_t size) {
    return file ^ low ^ high ^ (size * 0x9e3779b97f4a7c15);
  }

  Entry& EntryOf(index::Inode file) const { return entries_[file % kEntries]; }

  const std::unique_ptr<Entry[], decltype(&std::free)> entries_;
};

}  // namespace warmset::volume
