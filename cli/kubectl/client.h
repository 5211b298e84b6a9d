#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "base/status.h"

namespace warmset::kubectl {

// Runs the kubectl that is on PATH, so that every login method of the user's kubeconfig works. No
// shell is involved. Safe to call from many threads.
class Client {
 public:
  using Arguments = std::vector<std::string>;

  static constexpr char kInput[] = "/dev/fd/3";

  // `flags` go to every call, as in "--context=prod".
  explicit Client(Arguments flags) : flags_(std::move(flags)) {}

  // Returns kubectl's standard output. kubectl shares this process's terminal, where it can prompt
  // for a login and print its own errors, so use Run for a command's first call. kubectl can read
  // `input` at the path kInput.
  absl::StatusOr<std::string> Run(const Arguments& arguments, const std::string& input = "") const;

  // Like Run, for a call that is allowed to fail. The last line of kubectl's standard error goes
  // into the status instead of to the terminal, and `input` is its standard input.
  //   PermissionDenied: the user is not allowed to do that.
  //   DeadlineExceeded: kubectl was killed after `timeout`.
  absl::StatusOr<std::string> Try(const Arguments& arguments, absl::Duration timeout,
                                  const std::string& input = "") const;

 private:
  Arguments flags_;
};

}  // namespace warmset::kubectl
