#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "base/fiber.h"
#include "base/huge_pages.h"

namespace warmset {

// A memory budget that several named users share. Safe to call from many threads and fibers. The
// pool must outlive its leases and buffers.
//
// A user is granted more only if what it already holds is at most twice the memory that would
// remain free, so a user that hangs cannot starve the others. A quarter of the budget is reserved
// for `urgent` callers. A pool with nothing leased grants a request of any size.
class Pool {
 public:
  // The bytes return to the pool when the last copy of the lease is destroyed.
  using Lease = std::shared_ptr<const void>;

  struct Buffer {
    Lease backing;  // Keeps `bytes` valid.
    std::span<char> bytes;
    // Also keeps `bytes` valid, but does not count against the pool. Its holder has a budget of its
    // own.
    std::shared_ptr<const void> memory;
  };

  explicit Pool(std::size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  // Both block until there is room, and return null or nullopt if `stop` is requested first.
  Lease Take(const std::string& user, std::size_t bytes, bool urgent, const std::stop_token& stop);
  std::optional<Buffer> Allocate(const std::string& user, std::size_t size, bool urgent,
                                 const std::stop_token& stop);

  // An urgent Take, capped at the reserved quarter, so it never waits for non-urgent callers.
  Lease TakeReserve(const std::string& user, std::size_t bytes, const std::stop_token& stop) {
    return Take(user + "/reserve", std::min(bytes, capacity_bytes_ / 4), /*urgent=*/true, stop);
  }

  // Frees the buffers that are kept for reuse, unless the pool is in use. Call it regularly.
  void Trim();

  // Does not block. Returns null if there is no room.
  Lease TryTake(const std::string& user, std::size_t bytes);

 private:
  struct Waiter {
    const std::string& user;
    std::size_t bytes;
    bool urgent;
    Lease lease;
    FiberCondVar granted;
  };

  bool HasRoom(const std::string& user, std::size_t cost, bool urgent) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TrimIdleBuffers(std::size_t max_bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Lease Grant(const std::string& user, std::size_t cost) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  HugeBuffer ReuseOrAllocate(std::size_t size);
  void Release(const std::string& user, std::size_t cost);

  const std::size_t capacity_bytes_;
  Mutex mutex_;
  std::list<Waiter*> waiters_ ABSL_GUARDED_BY(mutex_);  // Urgent ones first.
  std::size_t leased_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::string, std::size_t> leased_by_user_ ABSL_GUARDED_BY(mutex_);
  // Large buffers that were released, by size. They are reused because faulting in fresh memory
  // costs more than filling it. They are kept only within the unleased part of the budget.
  std::multimap<std::size_t, HugeBuffer> idle_buffers_ ABSL_GUARDED_BY(mutex_);
  std::size_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// What a buffer is charged, including its bookkeeping. Without the overhead, a million tiny files
// would use almost none of the budget.
constexpr std::size_t CostOfBuffer(std::size_t size) { return size + 1024; }

}  // namespace warmset
