#include "cache/store/read_around.h"

#include <algorithm>

namespace warmset::store {
namespace {

constexpr std::size_t kMaxBlockBytes = ReadAround::kChunkBytes / 4;

// A chunk has paid off once it has saved two reads. A read that it did not save pays a little too,
// so that there is a new trial now and then.
constexpr double kChunksPerHit = 1.0 / 2;
constexpr double kChunksPerMiss = 1.0 / 256;

}  // namespace

ReadAround::ReadAround(std::size_t max_bytes)
    : chunks_per_shard_(max_bytes / kChunkBytes / shards_.size()) {}

bool ReadAround::Read(const Extent& block, std::uint64_t offset, std::span<char> out,
                      ReadDisk read_disk) {
  const std::size_t lead = offset % kChunkBytes;
  if (block.length > kMaxBlockBytes || lead + out.size() > kChunkBytes) return false;
  const std::uint64_t id = std::uint64_t{block.segment} << 32 | offset / kChunkBytes;
  Shard& shard = shards_[id % shards_.size()];

  std::shared_ptr<PageBuffer> pages;
  {
    const MutexLock lock(shard.mutex);
    const auto found = shard.chunks.find(id);
    const bool hit = found != shard.chunks.end();
    shard.debt = std::max(shard.debt - (hit ? kChunksPerHit : kChunksPerMiss), 0.0);
    if (hit) {
      Chunk& chunk = found->second;
      pages = chunk.pages;
      chunk.used = true;
      chunk.served_bytes += block.length;
      if (chunk.served_bytes >= kChunkBytes) shard.chunks.erase(found);
    } else {
      if (static_cast<std::size_t>(shard.debt) >= chunks_per_shard_) return false;
      if (shard.chunks.size() >= chunks_per_shard_) {
        // Half of a chunk may be padding, so this one may have nothing left to serve.
        const auto most_served = std::ranges::max_element(
            shard.chunks, {}, [](const auto& entry) { return entry.second.served_bytes; });
        if (most_served->second.served_bytes < kChunkBytes / 2) return false;
        shard.chunks.erase(most_served);
      }
      ++shard.debt;
    }
  }
  if (!pages) {
    pages = std::make_shared<PageBuffer>(kChunkBytes);
    if (!read_disk(offset - lead, pages->bytes())) return false;
    const MutexLock lock(shard.mutex);
    shard.chunks.try_emplace(id, Chunk{pages}).first->second.served_bytes += block.length;
  }
  std::ranges::copy(pages->bytes().subspan(lead, out.size()), out.begin());
  return true;
}

void ReadAround::DropUnused() {
  for (Shard& shard : shards_) {
    const MutexLock lock(shard.mutex);
    std::erase_if(shard.chunks, [](const auto& entry) { return !entry.second.used; });
    for (auto& [id, chunk] : shard.chunks) chunk.used = false;
  }
}

}  // namespace warmset::store
