#pragma once

#include <cstddef>

#include "base/clock.h"
#include "base/huge_pages.h"
#include "base/pool.h"
#include "cache/fetch/disk_read_ahead.h"
#include "cache/fetch/recent_blocks.h"
#include "cache/fetch/recent_files.h"
#include "cache/fetch/recent_pages.h"

namespace warmset::fetch {

// Divides the node's memory budget among its uses. The parts are fixed to prevent deadlock: work
// that holds memory from one part may wait for work that needs another, on this or another node.
struct Memory {
  explicit Memory(std::size_t bytes)
      : fetching(bytes / 2),
        awaiting_peers(bytes / 4),
        serving_peers(bytes / 16),
        listing(bytes / 32 * 3),
        large_hits(bytes / 32),
        disk_read_ahead(bytes / 64),
        recent_blocks(bytes / 64 * 10),
        recent_files(bytes / 16),
        recent_pages(bytes / 64),
        read_ahead_bytes(bytes / 8) {}

  static std::size_t PartOfStore(std::size_t bytes) { return bytes / 16; }

  // Frees what nothing needs now. Call it regularly.
  void Trim() {
    recent_blocks.DropStale(Clock::Real().Now());
    disk_read_ahead.DropStale(Clock::Real().Now());
    fetching.Trim();
  }

  Pool fetching;        // Data on its way to a disk. Gives backpressure when a disk is slow.
  Pool awaiting_peers;  // Caps remote requests at half of `fetching`.
  Pool serving_peers;   // Data on its way from a disk to another node.
  Pool listing;
  HugeBufferPool large_hits;
  DiskReadAhead disk_read_ahead;
  RecentBlocks recent_blocks;
  RecentFiles recent_files;
  RecentPages recent_pages;

  // The maximum read-ahead window while the store takes nothing. It fits in `recent_blocks`.
  const std::size_t read_ahead_bytes;
};

}  // namespace warmset::fetch
