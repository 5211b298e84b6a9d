#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/time/time.h"
#include "base/status.h"
#include "proto/node.pb.h"

namespace warmset::fuse {

struct ControlCall {
  std::string address;
  absl::Duration limit = absl::InfiniteDuration();  // For the whole call.
  // How long to wait for a server that is not there. Every request is safe to repeat, and is sent
  // again if the server restarts under it.
  absl::Duration timeout = absl::Seconds(10);
  std::optional<uid_t> server_user;  // If set, a server of any other user is refused.
  std::function<void(const node::PrewarmProgress&)> on_progress;
  std::stop_token stop;
};

// The server's last reply, or the error in it.
//   Reason::kNoSidecar: there is no server.  DeadlineExceeded: `limit`.
absl::StatusOr<node::ControlReply> CallServer(const ControlCall& call,
                                              const node::ControlRequest& request);

}  // namespace warmset::fuse
