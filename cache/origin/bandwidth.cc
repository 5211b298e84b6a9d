#include "cache/origin/bandwidth.h"

#include <algorithm>

namespace warmset::origin {
namespace {

constexpr std::uint64_t kSlicesPerSecond = 200;

}  // namespace

FairQueue::FairQueue(std::uint64_t bytes_per_second)
    : bytes_per_second_(bytes_per_second), slice_bytes_(bytes_per_second / kSlicesPerSecond + 1) {}

FairQueue::RequestId FairQueue::Add(const std::string& user, std::uint64_t bytes) {
  User& state = users_[user];
  state.served = std::max(state.served, min_served_);
  // The point at which this request would finish if all of the user's requests ran concurrently.
  const std::uint64_t due = state.served + bytes * (state.requests.size() + 1);
  state.requests.emplace(due, Request{++last_id_, bytes});
  return last_id_;
}

void FairQueue::Cancel(const std::string& user, RequestId id) {
  std::erase_if(users_[user].requests, [&](const auto& due) { return due.second.id == id; });
}

std::vector<FairQueue::RequestId> FairQueue::Grant(absl::Time now) {
  std::vector<RequestId> granted;
  next_grant_ = std::max(next_grant_, now - kBurst);
  while (next_grant_ <= now) {
    User* const user = LeastServed();
    if (user == nullptr) break;
    Request& request = user->requests.begin()->second;
    const std::uint64_t bytes = std::min(request.bytes_left, slice_bytes_);
    min_served_ = user->served;
    user->served += bytes;
    next_grant_ +=
        absl::Seconds(static_cast<double>(bytes) / static_cast<double>(bytes_per_second_));
    request.bytes_left -= bytes;
    if (request.bytes_left > 0) continue;
    granted.push_back(request.id);
    user->requests.erase(user->requests.begin());
  }
  return granted;
}

FairQueue::User* FairQueue::LeastServed() {
  std::erase_if(users_, [&](const auto& named) {
    return named.second.requests.empty() && named.second.served <= min_served_;
  });
  User* least_served = nullptr;
  for (auto& [name, user] : users_) {
    if (user.requests.empty()) continue;
    if (least_served == nullptr || user.served < least_served->served) least_served = &user;
  }
  return least_served;
}

bool BandwidthLimiter::Take(const std::string& user, std::uint64_t bytes,
                            const std::stop_token& stop) {
  FiberCondVar changed;
  const std::stop_callback wake(stop, [&] {
    const MutexLock lock(mutex_);
    changed.NotifyOne();
  });
  const MutexLock lock(mutex_);
  const FairQueue::RequestId id = queue_.Add(user, bytes);
  waiting_[id] = &changed;
  while (waiting_.contains(id) && !stop.stop_requested()) {
    if (timer_running_) {
      changed.Wait(mutex_);
      continue;
    }
    const absl::Time now = clock_.Now();
    for (const FairQueue::RequestId granted : queue_.Grant(now)) {
      waiting_.extract(granted).mapped()->NotifyOne();
    }
    if (!waiting_.contains(id)) break;
    const absl::Duration pause = queue_.next_grant() - now;
    timer_running_ = true;
    mutex_.Unlock();
    clock_.SleepFor(pause, stop);
    mutex_.Lock();
    timer_running_ = false;
  }
  const bool granted = waiting_.erase(id) == 0;
  if (!granted) queue_.Cancel(user, id);
  if (!timer_running_ && !waiting_.empty()) waiting_.rbegin()->second->NotifyOne();
  return granted;
}

}  // namespace warmset::origin
