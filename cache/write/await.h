#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "base/mutex.h"
#include "base/status.h"
#include "cache/volume/volume.h"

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

inline absl::Status AwaitStatus(
    const std::stop_token& stop,
    const std::function<void(std::function<void(const absl::Status&)>)>& start) {
  const auto start_with_value = [&](const auto& deliver) {
    start([deliver](const absl::Status& status) {
      deliver(status.ok() ? absl::StatusOr<bool>(true) : status);
    });
  };
  return Await<bool>(stop, start_with_value).status();
}

// The blocking forms of Volume::Read and Volume::WhenListed, for any `files` that has that call.

absl::StatusOr<std::string> AwaitRead(auto& files, index::Inode file, std::uint64_t offset,
                                      std::size_t size, const std::stop_token& stop) {
  return Await<std::string>(stop, [&](const auto& deliver) {
    files.Read(file, offset, size, [deliver](const absl::StatusOr<volume::Volume::Pieces>& pieces) {
      if (!pieces.ok()) return deliver(pieces.status());
      std::string bytes;
      for (const auto piece : *pieces) bytes.append(piece.data(), piece.size());
      deliver(std::move(bytes));
    });
  });
}

absl::Status AwaitListing(auto& files, index::Inode directory, const std::stop_token& stop) {
  return AwaitStatus(stop, [&](const auto& done) { files.WhenListed(directory, done); });
}

}  // namespace warmset::writing
