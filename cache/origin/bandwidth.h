#pragma once

// One rate, shared by the volumes of a node. Those that want more than an equal share split what
// the others leave, so none of it is idle while somebody waits.

#include <cstdint>
#include <map>
#include <stop_token>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"

namespace warmset::origin {

// Decides whose request goes when. It takes no lock, and reads no clock.
//
// The rate is handed out in thin slices, each to the user that has had least. A user's small
// requests pass its large ones, for a while, so that a reader does not wait behind a whole prewarm.
class FairQueue {
 public:
  using Ticket = std::uint64_t;

  // After a pause, this much time's worth of bytes may go at once.
  static constexpr absl::Duration kBurst = absl::Milliseconds(50);

  explicit FairQueue(std::uint64_t bytes_per_second);

  Ticket Add(const std::string& user, std::uint64_t bytes);
  void Withdraw(const std::string& user, Ticket ticket);

  // The requests that may go now. There will be no more before next_grant().
  std::vector<Ticket> Grant(absl::Time now);
  absl::Time next_grant() const { return next_grant_; }

 private:
  struct Request {
    Ticket ticket;
    std::uint64_t bytes_left;
  };
  struct User {
    std::uint64_t served = 0;  // Raised to `level_` as it comes back, so idling earns nothing.
    std::multimap<std::uint64_t, Request> requests;  // By the `served` at which each is due.
  };

  User* Neediest();

  const std::uint64_t bytes_per_second_;
  const std::uint64_t slice_bytes_;
  std::map<std::string, User> users_;
  std::uint64_t level_ = 0;  // What all who are waiting have been served.
  Ticket last_ticket_ = 0;
  absl::Time next_grant_ = absl::InfinitePast();
};

// Safe to call from many threads.
class BandwidthLimiter {
 public:
  BandwidthLimiter(std::uint64_t bytes_per_second, Clock& clock)
      : clock_(clock), queue_(bytes_per_second) {}

  // Waits until `user` may fetch `bytes`. False if stopped first.
  bool Take(const std::string& user, std::uint64_t bytes, const std::stop_token& stop);

 private:
  Clock& clock_;
  Mutex mutex_;
  FairQueue queue_ ABSL_GUARDED_BY(mutex_);
  std::map<FairQueue::Ticket, CondVar*> waiting_ ABSL_GUARDED_BY(mutex_);
  bool timing_ ABSL_GUARDED_BY(mutex_) = false;  // One of them is watching the clock for all.
};

}  // namespace warmset::origin
