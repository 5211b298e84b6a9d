#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "base/config/config.h"
#include "base/status.h"

namespace warmset::origin {

// Makes the system calls for one source on a mounted file system. Such a call may never return, and
// nothing can interrupt it. So it runs on a thread that nobody joins, and its caller walks away.
// Safe to call from many threads.
class ShareThreads {
 public:
  static constexpr int kMax = 64;

  // Long work adds to this now and then, to show that it is not stuck.
  using Progress = std::atomic<std::uint64_t>;

  // The threads act as `account`, if there is one, with none of this process's groups.
  ShareThreads(std::optional<OriginConfig::Account> account, absl::Duration stall_limit,
               absl::Duration probe_after = absl::Seconds(30));
  ~ShareThreads();
  ShareThreads(const ShareThreads&) = delete;
  ShareThreads& operator=(const ShareThreads&) = delete;

  // `work` may outlive this call and this object, so it must own all that it uses.
  //   Unavailable: it made no progress for the stall limit. While it stays stuck, other work on
  //                the same `path` fails at once, so that one bad file takes few threads. But from
  //                `probe_after` on, now and then some is let through, since the share may have
  //                been mounted anew. If that returns, the stuck threads are written off.
  template <typename T>
  absl::StatusOr<T> Run(const std::string& path, const std::stop_token& stop,
                        std::function<absl::StatusOr<T>(Progress&)> work) {
    const auto result = std::make_shared<absl::StatusOr<T>>();
    RETURN_IF_ERROR(Await(path, stop, [result, work = std::move(work)](Progress& progress) {
      *result = work(progress);
    }));
    return std::move(*result);
  }

 private:
  struct Call;
  struct State;

  absl::Status Await(const std::string& path, const std::stop_token& stop,
                     std::function<void(Progress&)> work);

  const absl::Duration stall_limit_;
  const std::shared_ptr<State> state_;
};

}  // namespace warmset::origin
