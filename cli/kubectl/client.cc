#include "cli/kubectl/client.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <map>
#include <utility>

#include "base/clock.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"

namespace warmset::kubectl {
namespace {

constexpr absl::Duration kExitPollInterval = absl::Milliseconds(5);

// Unlike a pipe, a memory file never fills, so the parent need not read while the child writes.
absl::StatusOr<Fd> MemoryFile(std::string_view bytes = "") {
  Fd file(memfd_create("kubectl", MFD_CLOEXEC));
  if (!file.valid()) return ErrnoError("make a file in memory");
  RETURN_IF_ERROR(WriteAt(file.get(), 0, bytes));
  return file;
}

absl::StatusOr<std::string> Contents(const Fd& file) {
  const off_t size = lseek(file.get(), 0, SEEK_END);
  if (size < 0) return ErrnoError("read kubectl's output");
  std::string bytes(size, '\0');
  RETURN_IF_ERROR(ReadAt(file.get(), 0, bytes));
  return bytes;
}

// In the foreground, since kubectl may ask the user to log in.
absl::StatusOr<pid_t> Start(Client::Arguments words, const Client::Arguments& flags,
                            const std::map<int, int>& streams) {
  words.insert(words.begin(), "kubectl");
  words.insert(words.end(), flags.begin(), flags.end());
  const absl::StatusOr<pid_t> child = Spawn({.program = "kubectl",
                                             .arguments = std::move(words),
                                             .descriptors = streams,
                                             .foreground = true});
  if (child.ok()) return *child;
  if (absl::IsNotFound(child.status())) {
    return Error(Code::kUnavailable, "there is no kubectl on PATH");
  }
  return Error(Code::kUnavailable, "{}", Message(child.status()));
}

// Leaves the child to be reaped.
bool EndsWithin(pid_t child, absl::Duration timeout) {
  Clock& clock = Clock::Real();
  for (const absl::Time deadline = clock.Now() + timeout; clock.Now() < deadline;) {
    siginfo_t ended{};
    if (waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid != 0) {
      return true;
    }
    clock.SleepFor(kExitPollInterval, {});
  }
  return false;
}

}  // namespace

absl::StatusOr<std::string> Client::Run(const Arguments& arguments,
                                        const std::string& input) const {
  ASSIGN_OR_RETURN(const Fd in, MemoryFile(input));
  ASSIGN_OR_RETURN(const Fd out, MemoryFile());
  const std::map<int, int> streams = {{STDOUT_FILENO, out.get()}, {kInheritedFd, in.get()}};
  ASSIGN_OR_RETURN(const pid_t child, Start(arguments, flags_, streams));
  RETURN_IF_ERROR(Annotate(Reap(child), "kubectl {} failed", arguments.front()));
  return Contents(out);
}

absl::StatusOr<std::string> Client::Try(const Arguments& arguments, absl::Duration timeout,
                                        const std::string& input) const {
  ASSIGN_OR_RETURN(const Fd in, MemoryFile(input));
  ASSIGN_OR_RETURN(const Fd out, MemoryFile());
  ASSIGN_OR_RETURN(const Fd errors, MemoryFile());
  const std::map<int, int> streams = {
      {STDIN_FILENO, in.get()}, {STDOUT_FILENO, out.get()}, {STDERR_FILENO, errors.get()}};
  ASSIGN_OR_RETURN(const pid_t child, Start(arguments, flags_, streams));
  const bool in_time = EndsWithin(child, timeout);
  if (!in_time) kill(child, SIGKILL);
  absl::Status ended = Reap(child);
  if (ended.ok()) return Contents(out);
  if (!in_time) return Error(Code::kDeadlineExceeded, "kubectl has not answered");

  ASSIGN_OR_RETURN(const std::string error_text, Contents(errors));
  const std::vector<std::string_view> lines = SplitList(error_text, "\n");
  if (lines.empty()) return ended;
  const bool forbidden = error_text.find("(Forbidden)") != std::string::npos;
  return Error(forbidden ? Code::kPermissionDenied : Code::kUnavailable, "{}", lines.back());
}

}  // namespace warmset::kubectl
