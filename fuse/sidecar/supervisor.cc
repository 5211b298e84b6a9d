#include "fuse/sidecar/supervisor.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/process.h"
#include "fuse/mount/notify.h"
#include "fuse/sidecar/memory_pressure.h"

namespace warmset::sidecar {
namespace {

// A server that is asked to exit has this long to finish its writes.
constexpr absl::Duration kExitTimeout = absl::Seconds(5);

// A server that has run for this long is considered to have started successfully.
constexpr absl::Duration kHealthyAfter = absl::Seconds(1);
constexpr int kQuickRestarts = 3;

// The server keeps every segment and every connection to an origin open.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

Supervisor::Supervisor(fuse::Holder& holder, handover::ServerSetup setup, Fd lock, Fd control)
    : holder_(holder),
      setup_(std::move(setup)),
      lock_(std::move(lock)),
      control_(std::move(control)),
      runner_([this](const std::stop_token& stop) { KeepRunning(stop); }) {}

Supervisor::~Supervisor() {
  // An invalidation may be waiting for a lookup, so the server must run until it finishes.
  invalidators_.StopAndJoin();
}

void Supervisor::KeepRunning(const std::stop_token& stop) {
  RaiseDescriptorLimit();
  Clock& clock = Clock::Real();
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(5));
  holder_.SetServing(true);
  for (int failures = 0; !stop.stop_requested();) {
    const absl::Time started = clock.Now();
    const absl::StatusOr<ChildExit> ending = RunServer(stop);
    if (stop.stop_requested()) break;
    if (ending.ok() && ending->code == kChangeBudgetExitCode) {
      setup_.set_short_of_memory(!setup_.short_of_memory());
      LogInfo("the node {} short of memory; restarting the server with a budget to match",
              setup_.short_of_memory() ? "is" : "is no longer");
      continue;
    }
    LogWarning("the server ended ({}); starting another",
               ending.ok() ? ending->ToString() : std::string(Message(ending.status())));
    setup_.set_restarts(setup_.restarts() + 1);

    // Back off only if the server keeps failing by itself, and never after it was killed.
    if (clock.Now() - started > kHealthyAfter || (ending.ok() && ending->signal == SIGKILL)) {
      failures = 0;
      backoff.Reset();
    } else if (++failures > kQuickRestarts) {
      holder_.SetServing(false);
      clock.SleepFor(backoff.Next(), stop);
    }
  }
  holder_.SetServing(false);
}

absl::StatusOr<ChildExit> Supervisor::RunServer(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(auto updates, SocketPair());
  ASSIGN_OR_RETURN(auto invalidations, SocketPair());
  // /proc/self/exe is this binary, even if an upgrade has replaced its file.
  ASSIGN_OR_RETURN(const pid_t server,
                   Spawn("/proc/self/exe", {"warmset", "serve"}, Fd(std::move(updates.second))));
  const Channel channel(std::move(updates.first));
  channel.Send(setup_, std::array{control_.get(), invalidations.second.get(), lock_.get()})
      .IgnoreError();  // The server has already died, which waitid reports below.
  invalidations.second = Fd();
  invalidators_.Spawn([this, requests = std::make_shared<Channel>(std::move(invalidations.first))](
                          const std::stop_token& stop) { ReceiveInvalidations(*requests, stop); });
  {
    ThreadGroup threads;
    threads.Spawn([this](const std::stop_token& ended) {
      if (Clock::Real().SleepFor(kHealthyAfter, ended)) holder_.SetServing(true);
    });
    threads.Spawn([&](const std::stop_token& ended) {
      holder_.SendUpdates(channel, ended);
      if (Clock::Real().SleepFor(kExitTimeout, ended)) kill(server, SIGKILL);
    });
    const std::stop_callback ask_to_exit(stop, [&] { channel.Shutdown(); });
    // Wait without reaping, so that the process id cannot be reused while a thread may still kill
    // it.
    siginfo_t ignored;
    TEMP_FAILURE_RETRY(waitid(P_PID, server, &ignored, WEXITED | WNOWAIT));
  }
  return WaitForExit(server);
}

void Supervisor::ReceiveInvalidations(const Channel& server, const std::stop_token& stop) {
  const std::stop_callback hang_up(stop, [&] { server.Shutdown(); });
  while (true) {
    std::vector<Fd> fds;
    const auto request = server.Receive<handover::Invalidations>(absl::InfiniteDuration(), &fds);
    if (!request.ok() || fds.empty()) return;
    invalidators_.Spawn(
        [this, request = *request, replies = std::make_shared<Channel>(std::move(fds[0]))](
            const std::stop_token&) { SendInvalidations(request, *replies); });
  }
}

void Supervisor::SendInvalidations(const handover::Invalidations& request, const Channel& replies) {
  handover::Invalidations reply;
  for (const auto& connection : holder_.GetView().connections) {
    if (connection->volume_id != request.volume_id()) continue;
    const absl::Status status = fuse::Invalidate(*connection, request);
    if (!status.ok()) reply.set_error(std::string(Message(status)));
  }
  replies.Send(reply).IgnoreError();
}

}  // namespace warmset::sidecar
