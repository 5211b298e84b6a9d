#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "base/huge_pages.h"
#include "base/mutex.h"

namespace warmset {

// So many bytes of memory, which its users share. Safe to call from many threads; it must outlive
// what it hands out.
//
// No user holds more than twice what it leaves free, so one that hangs starves no other. A quarter
// is kept for `urgent` callers. A pool that is wholly free grants anything.
class Pool {
 public:
  // Goes back to the pool when its last copy does.
  using Lease = std::shared_ptr<const void>;

  struct Buffer {
    Lease backing;
    std::span<char> bytes;
  };

  explicit Pool(std::size_t bytes) : bytes_(bytes) {}

  // These wait for room, and give nothing if `stop` comes first.
  Lease Take(const std::string& user, std::size_t bytes, bool urgent, const std::stop_token& stop);
  std::optional<Buffer> Allocate(const std::string& user, std::size_t size, bool urgent,
                                 const std::stop_token& stop);

  // An urgent Take of no more than the quarter, so it never waits for those who are not urgent.
  Lease TakeReserve(const std::string& user, std::size_t bytes, const std::stop_token& stop) {
    return Take(user + "/reserve", std::min(bytes, bytes_ / 4), /*urgent=*/true, stop);
  }

  // Null if there is no room now.
  Lease TryTake(const std::string& user, std::size_t bytes);

 private:
  bool HasRoom(const std::string& user, std::size_t cost, bool urgent) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Trim() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Lease Grant(const std::string& user, std::size_t cost) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  HugeBuffer Reuse(std::size_t size);
  void Release(const std::string& user, std::size_t cost);

  const std::size_t bytes_;
  Mutex mutex_;
  CondVar released_;
  std::size_t taken_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::string, std::size_t> held_ ABSL_GUARDED_BY(mutex_);  // Of that, by user.
  // Large buffers that have come back, by size, since fresh memory costs more than filling it does.
  // They are kept within what is not taken, and only while something is.
  std::multimap<std::size_t, HugeBuffer> used_ ABSL_GUARDED_BY(mutex_);
  std::size_t used_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// With the records that go with a buffer, or a million tiny files would count for nothing.
constexpr std::size_t CostOfBuffer(std::size_t size) { return size + 1024; }

}  // namespace warmset
