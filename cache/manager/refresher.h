#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "base/config/schedule.h"
#include "base/mutex.h"
#include "base/threads.h"
#include "cache/index/index.h"
#include "cache/index/lister.h"

namespace warmset::manager {

// Refreshes one volume's listing: when its `refresh` says so, and once for each new value of its
// `refresh-now`. Safe to call from many threads.
class Refresher {
 public:
  // `handled` is the last value of `refresh-now` that was acted on. `save` is called with each
  // later one, on another thread.
  Refresher(index::Index& index, index::Lister& lister, std::string handled,
            std::function<void(const std::string&)> save);

  void Set(const RefreshPolicy& policy, const std::string& refresh_now);

  // Returns nothing once a listing has been made for this value. Until then, returns the status of
  // the last attempt.
  std::optional<absl::Status> Pending(const std::string& refresh_now) const;

 private:
  void Run(const std::stop_token& stop);
  // Waits until a listing is due, and returns the value of `refresh-now` that it will satisfy.
  std::string AwaitDue(absl::Time not_before, const std::stop_token& stop);

  index::Index& index_;
  index::Lister& lister_;
  const std::function<void(const std::string&)> save_;

  mutable Mutex mutex_;
  CondVar changed_;
  RefreshPolicy policy_ ABSL_GUARDED_BY(mutex_);
  std::string requested_ ABSL_GUARDED_BY(mutex_);
  std::string handled_ ABSL_GUARDED_BY(mutex_);
  std::string tried_ ABSL_GUARDED_BY(mutex_);
  absl::Status error_ ABSL_GUARDED_BY(mutex_);  // Of the last attempt, which was for `tried_`.

  ThreadGroup threads_;
};

}  // namespace warmset::manager
