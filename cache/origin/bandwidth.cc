#include "cache/origin/bandwidth.h"

#include <algorithm>

namespace warmset::origin {
namespace {

constexpr std::uint64_t kSlicesPerSecond = 200;

}  // namespace

FairQueue::FairQueue(std::uint64_t bytes_per_second)
    : bytes_per_second_(bytes_per_second), slice_bytes_(bytes_per_second / kSlicesPerSecond + 1) {}

FairQueue::Ticket FairQueue::Add(const std::string& user, std::uint64_t bytes) {
  User& asker = users_[user];
  asker.served = std::max(asker.served, level_);
  // When it would be done if all of the user's requests went side by side.
  const std::uint64_t due = asker.served + bytes * (asker.requests.size() + 1);
  asker.requests.emplace(due, Request{++last_ticket_, bytes});
  return last_ticket_;
}

void FairQueue::Withdraw(const std::string& user, Ticket ticket) {
  std::erase_if(users_[user].requests,
                [&](const auto& due) { return due.second.ticket == ticket; });
}

std::vector<FairQueue::Ticket> FairQueue::Grant(absl::Time now) {
  std::vector<Ticket> granted;
  next_grant_ = std::max(next_grant_, now - kBurst);
  while (next_grant_ <= now) {
    User* const user = Neediest();
    if (user == nullptr) break;
    Request& request = user->requests.begin()->second;
    const std::uint64_t bytes = std::min(request.bytes_left, slice_bytes_);
    level_ = user->served;
    user->served += bytes;
    next_grant_ +=
        absl::Seconds(static_cast<double>(bytes) / static_cast<double>(bytes_per_second_));
    request.bytes_left -= bytes;
    if (request.bytes_left > 0) continue;
    granted.push_back(request.ticket);
    user->requests.erase(user->requests.begin());
  }
  return granted;
}

FairQueue::User* FairQueue::Neediest() {
  std::erase_if(users_, [&](const auto& named) {
    return named.second.requests.empty() && named.second.served <= level_;
  });
  User* neediest = nullptr;
  for (auto& [name, user] : users_) {
    if (user.requests.empty()) continue;
    if (neediest == nullptr || user.served < neediest->served) neediest = &user;
  }
  return neediest;
}

bool BandwidthLimiter::Take(const std::string& user, std::uint64_t bytes,
                            const std::stop_token& stop) {
  CondVar changed;
  const std::stop_callback wake(stop, [&] {
    const MutexLock lock(mutex_);
    changed.NotifyOne();
  });
  const MutexLock lock(mutex_);
  const FairQueue::Ticket ticket = queue_.Add(user, bytes);
  waiting_[ticket] = &changed;
  while (waiting_.contains(ticket) && !stop.stop_requested()) {
    if (timing_) {
      changed.Wait(mutex_);
      continue;
    }
    const absl::Time now = clock_.Now();
    for (const FairQueue::Ticket granted : queue_.Grant(now)) {
      waiting_.extract(granted).mapped()->NotifyOne();
    }
    if (!waiting_.contains(ticket)) break;
    const absl::Duration pause = queue_.next_grant() - now;
    timing_ = true;
    mutex_.Unlock();
    clock_.SleepFor(pause, stop);
    mutex_.Lock();
    timing_ = false;
  }
  const bool granted = waiting_.erase(ticket) == 0;
  if (!granted) queue_.Withdraw(user, ticket);
  if (!timing_ && !waiting_.empty()) waiting_.rbegin()->second->NotifyOne();
  return granted;
}

}  // namespace warmset::origin
