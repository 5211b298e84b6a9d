#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "base/mutex.h"
#include "cache/store/block.h"

namespace warmset::fetch {

// The node's one budget for data on its way from an origin to a disk. A slow disk holds fetching
// back through it. Safe to call from many threads; it must outlive its buffers.
class Memory {
 public:
  // Goes back to the budget when the last share of `keeper` does.
  struct Buffer {
    std::shared_ptr<const void> keeper;
    std::span<char> bytes;
  };

  explicit Memory(std::size_t budget_bytes);

  std::size_t budget_bytes() const { return buffer_budget_ + spare_budget_; }

  // Waits for room; nothing if `stop` comes first. Part of the room is kept for `urgent` callers.
  // No user holds more than twice what it leaves free, so one whose origin hangs starves no other.
  std::optional<Buffer> Allocate(const std::string& user, std::size_t size, bool urgent,
                                 const std::stop_token& stop);

  // The spare blocks are the latest that no disk would take. Without them, a file that does not fit
  // the cache would be fetched anew for each small read, and could not be read ahead.
  void KeepSpare(const store::BlockKey& key, std::span<const char> block);
  std::optional<store::SharedBytes> FindSpare(const store::BlockKey& key) const;

 private:
  void Release(const std::string& user, std::size_t cost);

  const std::size_t spare_budget_;
  const std::size_t buffer_budget_;

  mutable Mutex mutex_;
  CondVar released_;
  std::size_t buffer_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::string, std::size_t> held_ ABSL_GUARDED_BY(mutex_);  // Of those, by user.
  std::size_t spare_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<store::BlockKey, store::SharedBytes> spares_ ABSL_GUARDED_BY(mutex_);
  std::deque<store::BlockKey> spare_order_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
};

}  // namespace warmset::fetch
