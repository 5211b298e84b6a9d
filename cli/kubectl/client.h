#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "base/status.h"

namespace warmset::kubectl {

// Runs the kubectl that is on PATH, so that whatever the user's kubeconfig does to log in works
// here too. No shell is involved. Safe to call from many threads.
class Client {
 public:
  using Arguments = std::vector<std::string>;

  static constexpr char kInput[] = "/dev/fd/3";

  // `flags` go to every call, as in "--context=prod".
  explicit Client(Arguments flags) : flags_(std::move(flags)) {}

  // Returns what kubectl prints. It shares our terminal, where it may ask the user to log in, and
  // where it explains a failure itself. So a command's first call is this one. It finds `input` at
  // the path kInput.
  absl::StatusOr<std::string> Run(const Arguments& arguments, const std::string& input = "") const;

  // For a call whose failure we may pass over: kubectl's last words are in the status instead.
  //   PermissionDenied: the user may not do that.  DeadlineExceeded: it was ended after `limit`.
  absl::StatusOr<std::string> Try(const Arguments& arguments, absl::Duration limit) const;

 private:
  Arguments flags_;
};

}  // namespace warmset::kubectl
