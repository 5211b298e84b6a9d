#include "cli/host/daemon.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <iostream>

#include "base/files.h"
#include "base/log_format.h"
#include "base/process.h"
#include "base/text.h"

namespace warmset::cli {
namespace {

// The daemon writes this line to its log when it is ready. No log message can equal it, since
// messages are Printable.
constexpr std::string_view kReadyLine = "\x06";

// Closes every inherited descriptor except the standard stream `kept`. Otherwise a process that
// reads the output of mount(8) would block for as long as the mount lasts.
void Detach(int kept) {
  setsid();
  const int null = open("/dev/null", O_RDWR);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (stream != kept) dup2(null, stream);
  }
  closefrom(STDERR_FILENO + 1);
  std::ignore = chdir("/");
}

[[noreturn]] void RunDaemon(const Service& service, const Fd& log) {
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  dup2(log.get(), STDERR_FILENO);
  Detach(STDERR_FILENO);
  const absl::Status status = service([] {
    prctl(PR_SET_PDEATHSIG, 0);
    return WriteAll(STDERR_FILENO, fmt::format("{}\n", kReadyLine));
  });
  if (!status.ok()) std::cerr << "warmset: " << Printable(Message(status)) << '\n';
  std::_Exit(status.ok() ? 0 : 1);
}

void ToSyslog(const std::string& line) {
  syslog(LOG_DAEMON | (HasLogLevel(line, "info") ? LOG_INFO : LOG_WARNING), "%s", line.c_str());
}

// Copies the daemon's log to syslog. The log is a pipe because the daemon's children write to it
// too. The relay exits when the last writer does.
[[noreturn]] void RunLogRelay() {
  Detach(STDIN_FILENO);
  for (std::string line; std::getline(std::cin, line);) ToSyslog(line);
  std::_Exit(0);
}

}  // namespace

absl::Status NotifyReady() {
  const char* variable = std::getenv("NOTIFY_SOCKET");
  if (variable == nullptr || *variable == '\0') return absl::OkStatus();
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length =
      std::string_view(variable).copy(address.sun_path, sizeof address.sun_path);
  if (*variable == '@') address.sun_path[0] = '\0';

  constexpr std::string_view kReady = "READY=1";
  const Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!sender.valid() ||
      sendto(sender.get(), kReady.data(), kReady.size(), 0, reinterpret_cast<sockaddr*>(&address),
             offsetof(sockaddr_un, sun_path) + length) < 0) {
    return ErrnoError("notify systemd at {}", variable);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> StartDaemon(const Service& service) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return ErrnoError("make a pipe");
  dup2(Fd(ends[0]).get(), STDIN_FILENO);
  Fd log(ends[1]);
  const pid_t daemon = fork();
  if (daemon < 0) return ErrnoError("start a process");
  if (daemon == 0) RunDaemon(service, log);
  log = Fd();

  openlog("warmset", LOG_PID, LOG_DAEMON);
  std::string output;
  for (std::string line; std::getline(std::cin, line);) {
    if (line == kReadyLine) {
      closelog();
      // If this fork fails, the daemon still serves, but its log is lost.
      if (fork() == 0) RunLogRelay();
      return true;
    }
    ToSyslog(line);
    output += line + '\n';
  }
  std::cerr << output;
  ASSIGN_OR_RETURN(const ChildExit child_exit, WaitForExit(daemon));
  if (child_exit.signal == 0) return false;  // The daemon has printed its own error.
  return absl::UnknownError(child_exit.ToString());
}

}  // namespace warmset::cli
