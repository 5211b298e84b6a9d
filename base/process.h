#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/status.h"

namespace warmset {

// The number under which a child finds the descriptor that Spawn passed it.
inline constexpr int kInheritedFd = 3;

struct SpawnOptions {
  std::string program;                         // Found by PATH.
  std::vector<std::string> arguments;          // The first is the program's name.
  std::vector<std::string> extra_environment;  // "NAME=value", on top of our own environment.

  // From a descriptor's number in the child to ours that it copies. Copied in ascending order.
  std::map<int, int> descriptors;

  // A foreground child has our process group and signal mask, so it can use the terminal. Any other
  // has no signal blocked, and a process group of its own so that Ctrl-C reaches only us.
  bool foreground = false;
};

// Starts a child process, which the caller must Reap.
//   NotFound: there is no such program.
absl::StatusOr<pid_t> Spawn(SpawnOptions options);

// Short for a child in the background, which finds `inherited` at kInheritedFd.
absl::StatusOr<pid_t> Spawn(const std::string& program, std::vector<std::string> arguments,
                            const Fd& inherited = {},
                            std::vector<std::string> extra_environment = {});

// How a child process ended.
struct ChildExit {
  // "exit code 1", or "killed by signal 9 (Killed)".
  std::string ToString() const;

  int code = 0;    // 0 if a signal ended it.
  int signal = 0;  // 0 if it exited.
};

// Waits for the child, and reaps it.
absl::StatusOr<ChildExit> WaitForExit(pid_t child);

// The same, but OK only if it exited with 0. Otherwise the message says how it ended.
absl::Status Reap(pid_t child);

// Whether the thread has been sent a signal that will end it.
bool IsDying(pid_t thread);

// What this process may use, given its cgroup.
int CpuLimit();
std::optional<std::uint64_t> MemoryLimitBytes();

}  // namespace warmset
