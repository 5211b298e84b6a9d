#include "base/process.h"

#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstring>
#include <utility>

#include "base/files.h"
#include "base/text.h"

namespace warmset {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::optional<std::uint64_t> LeadingNumber(std::string_view text, int base = 10) {
  text = Trim(text);
  std::uint64_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number, base).ec != std::errc()) return {};
  return number;
}

// Empty if the thread is gone.
std::string ReadProcFile(pid_t thread, const std::string& name) {
  return ReadFile(fmt::format("/proc/{}/{}", thread, name)).value_or("");
}

std::uint64_t NumberAfter(std::string_view text, std::string_view label, int base) {
  const std::size_t line = text.find(label);
  if (line == std::string_view::npos) return 0;
  return LeadingNumber(text.substr(line + label.size()), base).value_or(0);
}

// The directories of this process's cgroup and of its visible ancestors, for a controller. A limit
// on any of them applies.
std::vector<std::string> CgroupDirectories(std::string_view controller) {
  std::vector<std::string> directories;
  const std::string memberships = ReadFile("/proc/self/cgroup").value_or("");
  for (const std::string_view line : SplitList(memberships, "\n")) {
    // "4:cpu,cpuacct:/PATH" in version 1, and "0::/PATH" in version 2.
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    const auto controllers = SplitList(line.substr(first + 1, second - first - 1), ",");
    if (!controllers.empty() && std::ranges::count(controllers, controller) == 0) continue;
    std::string directory = "/sys/fs/cgroup/" + std::string(controllers.empty() ? "" : controller);
    directories.push_back(directory);
    for (const std::string_view name : SplitList(line.substr(second + 1), "/"))
      directories.push_back(directory.append("/").append(name));
  }
  return directories;
}

// Parses one space-separated field of a cgroup's file. Returns nullopt for "max" and "-1", which
// mean no limit.
std::optional<std::uint64_t> CgroupNumber(const std::string& path, std::size_t word = 0) {
  const std::string text = ReadFile(path).value_or("");
  const std::vector<std::string_view> words = Split(text, " ");
  return word < words.size() ? LeadingNumber(words[word]) : std::nullopt;
}

}  // namespace

absl::StatusOr<pid_t> Spawn(SpawnOptions options) {
  std::vector<std::string> environment = std::move(options.extra_environment);
  for (char** variable = environ; *variable != nullptr; ++variable) {
    environment.emplace_back(*variable);
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [child_fd, parent_fd] : options.descriptors) {
    posix_spawn_file_actions_adddup2(&actions, parent_fd, child_fd);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (!options.foreground) {
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  }

  pid_t child = 0;
  const int error = posix_spawnp(&child, options.program.c_str(), &actions, &attributes,
                                 Pointers(options.arguments).data(), Pointers(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run " + options.program);
  return child;
}

absl::StatusOr<pid_t> Spawn(const std::string& program, std::vector<std::string> arguments,
                            const Fd& inherited, std::vector<std::string> extra_environment) {
  SpawnOptions options{program, std::move(arguments), std::move(extra_environment)};
  if (inherited.valid()) options.descriptors[kInheritedFd] = inherited.get();
  return Spawn(std::move(options));
}

std::string ChildExit::ToString() const {
  if (signal == 0) return fmt::format("exit code {}", code);
  return fmt::format("killed by signal {} ({})", signal, strsignal(signal));
}

absl::StatusOr<ChildExit> WaitForExit(pid_t child) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) return ErrnoError("wait for {}", child);
  if (WIFSIGNALED(status)) return ChildExit{.signal = WTERMSIG(status)};
  return ChildExit{.code = WEXITSTATUS(status)};
}

absl::Status Reap(pid_t child) {
  ASSIGN_OR_RETURN(const ChildExit ended, WaitForExit(child));
  if (ended.code == 0 && ended.signal == 0) return absl::OkStatus();
  return absl::UnknownError(ended.ToString());
}

bool IsDying(pid_t thread) {
  // The kernel turns any fatal signal into a SIGKILL that is pending for each thread.
  const std::string status = ReadProcFile(thread, "status");
  return (NumberAfter(status, "\nSigPnd:", 16) >> (SIGKILL - 1) & 1) != 0 ||
         IsExitingOnSignal(thread);
}

bool IsExitingOnSignal(pid_t thread) {
  // An exiting thread gives up its memory before its files. Test that first, because reading `stat`
  // blocks while the thread is in execve, which may itself be waiting for our reply to a close.
  const std::string status = ReadProcFile(thread, "status");
  if (status.empty() || status.find("\nVmSize:") != std::string::npos) return false;

  const std::string stat = ReadProcFile(thread, "stat");
  const auto fields = Split(std::string_view(stat).substr(stat.rfind(')') + 1), " ");
  // Numbered as in proc(5).
  const auto field = [&](std::size_t number) -> std::uint64_t {
    return number - 2 < fields.size() ? LeadingNumber(fields[number - 2]).value_or(0) : 0;
  };
  // PF_SIGNALED is also set for the other threads of a process that calls exit().
  constexpr std::uint64_t kSignalled = 0x400;
  return (field(9) & kSignalled) != 0 &&
         (NumberAfter(status, "\nShdPnd:", 16) != 0 || WIFSIGNALED(field(52)));
}

bool HasOpenForWriting(pid_t thread, std::uint64_t inode) {
  const std::string line = fmt::format("\nino:\t{}\n", inode);
  const auto descriptors = ListDirectory(fmt::format("/proc/{}/fdinfo", thread));
  return descriptors.ok() && std::ranges::any_of(*descriptors, [&](const std::string& number) {
           const std::string info = ReadProcFile(thread, "fdinfo/" + number);
           return info.find(line) != std::string::npos &&
                  (NumberAfter(info, "\nflags:", 8) & O_ACCMODE) != O_RDONLY;
         });
}

int CpuLimit() {
  cpu_set_t allowed;
  std::uint64_t cpus =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  for (const std::string& cgroup : CgroupDirectories("cpu")) {
    auto quota = CgroupNumber(cgroup + "/cpu.max");
    auto period = CgroupNumber(cgroup + "/cpu.max", 1);
    if (!period) {
      quota = CgroupNumber(cgroup + "/cpu.cfs_quota_us");
      period = CgroupNumber(cgroup + "/cpu.cfs_period_us");
    }
    if (quota && period.value_or(0) > 0) cpus = std::min(cpus, (*quota + *period - 1) / *period);
  }
  return std::max(static_cast<int>(cpus), 1);
}

std::uint64_t MachineMemoryBytes() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
}

std::optional<std::uint64_t> MemoryLimitBytes() {
  std::uint64_t limit = MachineMemoryBytes();
  for (const std::string& cgroup : CgroupDirectories("memory")) {
    for (const char* file : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"})
      limit = std::min(limit, CgroupNumber(cgroup + file).value_or(limit));
  }
  return limit < MachineMemoryBytes() ? std::optional(limit) : std::nullopt;
}

}  // namespace warmset
