#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "base/clock.h"
#include "base/mutex.h"
#include "cache/store/block.h"

namespace warmset::peer {

// Remembers for a while which peer a search found to have an object, or that none has it. Safe to
// call from many threads.
class SearchResults {
 public:
  static constexpr std::size_t kNobody = SIZE_MAX;

  // The member's index in the peer group of that time. Nothing if there was no recent search.
  std::optional<std::size_t> Find(const store::ObjectId& object) {
    const MutexLock lock(mutex_);
    if (const absl::Time now = Clock::Real().Now(); now >= expiry_) {
      members_.clear();
      expiry_ = now + kLifetime;
    }
    const auto found = members_.find(object);
    return found == members_.end() ? std::nullopt : std::optional(found->second);
  }

  void Add(const store::ObjectId& object, std::size_t member) {
    const MutexLock lock(mutex_);
    members_[object] = member;
  }

 private:
  // A writer has its file in the cache a few seconds after it has closed it.
  static constexpr absl::Duration kLifetime = absl::Seconds(10);

  Mutex mutex_;
  std::map<store::ObjectId, std::size_t> members_ ABSL_GUARDED_BY(mutex_);
  absl::Time expiry_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace warmset::peer
