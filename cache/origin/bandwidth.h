#pragma once

// A bandwidth limit that the volumes of a node share. Volumes that want more than an equal share
// split what the others leave unused, so no bandwidth is idle while a request waits.

#include <cstdint>
#include <map>
#include <stop_token>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/fiber.h"

namespace warmset::origin {

// Decides when each request may start. Takes no lock and reads no clock.
//
// Bandwidth is handed out in small slices, each to the user that has been served least. A user's
// small requests overtake its large ones, up to a limit, so that a reader does not wait behind a
// whole prewarm.
class FairQueue {
 public:
  using RequestId = std::uint64_t;

  // After an idle period, this much time's worth of bytes may be granted at once.
  static constexpr absl::Duration kBurst = absl::Milliseconds(50);

  explicit FairQueue(std::uint64_t bytes_per_second);

  RequestId Add(const std::string& user, std::uint64_t bytes);
  void Cancel(const std::string& user, RequestId id);

  // Returns the requests that may start now. No more are granted before next_grant().
  std::vector<RequestId> Grant(absl::Time now);
  absl::Time next_grant() const { return next_grant_; }

 private:
  struct Request {
    RequestId id;
    std::uint64_t bytes_left;
  };
  struct User {
    // Bytes. Add() raises it to `min_served_`, so an idle user earns no credit.
    std::uint64_t served = 0;
    // Keyed by the value of `served` at which each request is due.
    std::multimap<std::uint64_t, Request> requests;
  };

  User* LeastServed();

  const std::uint64_t bytes_per_second_;
  const std::uint64_t slice_bytes_;
  std::map<std::string, User> users_;
  std::uint64_t min_served_ = 0;  // Bytes that every waiting user has been served.
  RequestId last_id_ = 0;
  absl::Time next_grant_ = absl::InfinitePast();
};

// Safe to call from many threads.
class BandwidthLimiter {
 public:
  BandwidthLimiter(std::uint64_t bytes_per_second, Clock& clock)
      : clock_(clock), queue_(bytes_per_second) {}

  // Waits until `user` may fetch `bytes`. Returns false if `stop` is requested first.
  bool Take(const std::string& user, std::uint64_t bytes, const std::stop_token& stop);

 private:
  Clock& clock_;
  Mutex mutex_;
  FairQueue queue_ ABSL_GUARDED_BY(mutex_);
  std::map<FairQueue::RequestId, FiberCondVar*> waiting_ ABSL_GUARDED_BY(mutex_);
  // Whether a waiter is sleeping until the next grant. The others wait to be notified.
  bool timer_running_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace warmset::origin
