#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "base/mutex.h"
#include "cache/store/layout.h"

namespace warmset::store {

// Small blocks are packed, so one read from the disk can serve a block's neighbours too. This class
// reads the whole chunk around such a block, and keeps it until its blocks have been read, after
// which the kernel caches them. That pays when files are read in the order in which they were
// fetched, or when all that are being read fit here. Otherwise it soon stops, but for a few trials.
//
// A chunk may be older than a block in it, so the caller must verify the bytes. Safe to call from
// many threads.
class ReadAround {
 public:
  static constexpr std::size_t kChunkBytes = 64 << 10;
  using ReadDisk = absl::FunctionRef<bool(std::uint64_t offset, std::span<char> out)>;

  explicit ReadAround(std::size_t max_bytes);

  // Fills `out` with the pages at `offset` of the block's segment. If it returns false, the caller
  // reads them itself.
  bool Read(const Extent& block, std::uint64_t offset, std::span<char> out, ReadDisk read_disk);

  // Frees the chunks that have not been used since the last call.
  void DropUnused();

 private:
  struct Chunk {
    std::shared_ptr<PageBuffer> pages;
    std::size_t served_bytes = 0;
    bool used = true;
  };

  struct alignas(64) Shard {
    Mutex mutex;
    std::map<std::uint64_t, Chunk> chunks ABSL_GUARDED_BY(mutex);
    double debt ABSL_GUARDED_BY(mutex) = 0;  // Chunks that were read and have not yet paid off.
  };

  std::array<Shard, 16> shards_;
  const std::size_t chunks_per_shard_;
};

}  // namespace warmset::store
