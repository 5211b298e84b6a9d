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

// The descriptor number at which a child receives Spawn's `inherited`.
inline constexpr int kInheritedFd = 3;

struct SpawnOptions {
  std::string program;                         // Found by PATH.
  std::vector<std::string> arguments;          // The first is the program's name.
  std::vector<std::string> extra_environment;  // "NAME=value", on top of our own environment.

  // Maps a descriptor number in the child to the parent's descriptor that is duplicated onto it.
  // The duplicates are made in ascending order.
  std::map<int, int> descriptors;

  // A foreground child inherits our process group and signal mask, so it can use the terminal. A
  // background child has no signals blocked, and gets its own process group so that Ctrl-C reaches
  // only the parent.
  bool foreground = false;
};

// Starts a child process, which the caller must Reap.
//   NotFound: there is no such program.
absl::StatusOr<pid_t> Spawn(SpawnOptions options);

// Starts a background child, which receives `inherited` as kInheritedFd.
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

// Like WaitForExit, but returns OK only for exit code 0. Otherwise the message says how the child
// ended.
absl::Status Reap(pid_t child);

// Whether the thread has been sent a fatal signal.
bool IsDying(pid_t thread);

// Whether the thread is closing its process's files because a signal has killed the process.
// Without permission to trace it, a fault or an abort() goes unnoticed.
bool IsExitingOnSignal(pid_t thread);

// Whether the thread's process has a file with this inode number open for writing. False without
// permission to trace it, and before Linux 5.14.
bool HasOpenForWriting(pid_t thread, std::uint64_t inode);

// The number of CPUs and the memory that this process may use, given its cgroup and those above it.
int CpuLimit();
std::optional<std::uint64_t> MemoryLimitBytes();

std::uint64_t MachineMemoryBytes();

}  // namespace warmset
