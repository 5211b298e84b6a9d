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

// Runs the system calls for one source on a mounted file system. These calls may block forever and
// cannot be interrupted, so each runs on a detached thread, and the caller stops waiting after a
// timeout. Safe to call from many threads.
class ShareThreads {
 public:
  static constexpr int kMaxThreads = 64;

  // Long-running work increments this periodically to show that it is not stuck.
  using Progress = std::atomic<std::uint64_t>;

  // If `account` is set, the threads act as that account, without this process's supplementary
  // groups.
  ShareThreads(std::optional<OriginConfig::Account> account, absl::Duration stall_limit,
               absl::Duration probe_after = absl::Seconds(30));
  ~ShareThreads();
  ShareThreads(const ShareThreads&) = delete;
  ShareThreads& operator=(const ShareThreads&) = delete;

  // `work` may outlive this call and this object, so it must own everything that it uses.
  //
  // Returns Unavailable if `work` makes no progress for `stall_limit`. While it stays stuck, other
  // work on the same `path` fails immediately, so that one bad file blocks few threads. After
  // `probe_after`, an occasional call is let through as a probe, because the share may have been
  // remounted. If a probe returns, the stuck threads stop counting toward kMaxThreads.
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
