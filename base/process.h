#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/status.h"

namespace warmset {

// The number under which a child finds the descriptor that Spawn passed it.
inline constexpr int kInheritedFd = 3;

// Starts `program`, found by PATH, in a process group of its own so that a terminal's Ctrl-C
// reaches only us. The child has our environment, with `extra_environment` ("NAME=value") on top.
absl::StatusOr<pid_t> Spawn(const std::string& program, std::vector<std::string> arguments,
                            const Fd& inherited = {},
                            std::vector<std::string> extra_environment = {});

// Waits for the child. OK if it exited with 0; otherwise the message says how it ended.
//   Cancelled: by SIGKILL.
absl::Status Reap(pid_t child);

// Whether the thread has been sent a signal that will end it.
bool IsDying(pid_t thread);

// What this process may use, given its cgroup.
int CpuLimit();
std::optional<std::uint64_t> MemoryLimitBytes();

}  // namespace warmset
