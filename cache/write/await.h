#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "base/mutex.h"
#include "base/status.h"

namespace warmset::writing {

// Waits for a call that answers through a callback, which `start` is given. That may come after a
// stop has ended the wait, so it must own all that it uses.
template <typename T>
absl::StatusOr<T> Await(const std::stop_token& stop,
                        const std::function<void(std::function<void(absl::StatusOr<T>)>)>& start) {
  struct Answer {
    Mutex mutex;
    CondVar given;
    std::optional<absl::StatusOr<T>> value ABSL_GUARDED_BY(mutex);
  };
  const auto answer = std::make_shared<Answer>();
  const auto give = [answer](absl::StatusOr<T> value) {
    const MutexLock lock(answer->mutex);
    if (!answer->value) answer->value = std::move(value);
    answer->given.NotifyAll();
  };
  const std::stop_callback cancel(stop, [&] { give(absl::CancelledError("stopped")); });
  start(give);
  const MutexLock lock(answer->mutex);
  while (!answer->value) answer->given.Wait(answer->mutex);
  return *std::move(answer->value);
}

}  // namespace warmset::writing
