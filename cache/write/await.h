#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "base/mutex.h"
#include "base/status.h"

namespace warmset::writing {

// Calls `start` with a callback, and blocks until the callback delivers a result or `stop` is
// requested. The callback may run after a stop has ended the wait, so the asynchronous call must
// own everything that it uses.
template <typename T>
absl::StatusOr<T> Await(const std::stop_token& stop,
                        const std::function<void(std::function<void(absl::StatusOr<T>)>)>& start) {
  struct Result {
    Mutex mutex;
    CondVar ready;
    std::optional<absl::StatusOr<T>> value ABSL_GUARDED_BY(mutex);
  };
  const auto result = std::make_shared<Result>();
  const auto deliver = [result](absl::StatusOr<T> value) {
    const MutexLock lock(result->mutex);
    if (!result->value) result->value = std::move(value);
    result->ready.NotifyAll();
  };
  const std::stop_callback cancel(stop, [&] { deliver(absl::CancelledError("stopped")); });
  start(deliver);
  const MutexLock lock(result->mutex);
  while (!result->value) result->ready.Wait(result->mutex);
  return *std::move(result->value);
}

}  // namespace warmset::writing
