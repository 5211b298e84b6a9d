#include "cli/host/client.h"

#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "base/clock.h"
#include "base/config/units.h"
#include "cli/host/display.h"
#include "cli/host/mount.h"
#include "fuse/mount/control.h"
#include "fuse/mount/mount_table.h"

namespace warmset::cli {
namespace {

constexpr std::uint32_t kSyncRetrySeconds = 60;

struct Server {
  fuse::ControlCall call;
  node::NodeReport report;

  const std::string& volume_id() const { return report.volumes(0).id(); }
};

absl::StatusOr<Server> FindServer(const std::string& directory, bool exact_report) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(directory, error);
  ASSIGN_OR_RETURN(const auto mount, fuse::FindMount(error ? directory : real.native()));
  if (!mount) return Error(Code::kNotFound, "{} is not a warmset mount point", directory);

  Server server{.call = {.address = HostControlAddress(mount->path),
                         // The supervisor listens across restarts, so a short wait is enough.
                         .connect_timeout = absl::Milliseconds(200),
                         .server_user = mount->owner}};
  node::ControlRequest request;
  request.mutable_report()->set_exact(exact_report);
  // A new server replies to requests shortly before it has taken over the mount.
  const absl::Time deadline = Clock::Real().Now() + absl::Seconds(10);
  while (Clock::Real().Now() < deadline) {
    const absl::StatusOr<node::ControlReply> reply = fuse::CallServer(server.call, request);
    if (!reply.ok()) return Annotate(reply.status(), "{}", directory);
    server.report = reply->report();
    if (!server.report.volumes().empty()) return server;
    Clock::Real().SleepFor(absl::Milliseconds(20), {});
  }
  return Error(Code::kUnavailable, "{} is starting", directory);
}

}  // namespace

absl::Status RunPrewarm(const std::string& directory, const std::vector<std::string>& globs) {
  ASSIGN_OR_RETURN(Server server, FindServer(directory, /*exact_report=*/false));
  node::ControlRequest request;
  request.mutable_prewarm()->set_volume_id(server.volume_id());
  request.mutable_prewarm()->mutable_globs()->Add(globs.begin(), globs.end());

  const bool on_terminal = isatty(STDERR_FILENO) != 0;
  std::optional<node::PrewarmProgress> first;
  node::PrewarmProgress last;
  absl::Time started;
  server.call.on_progress = [&](const node::PrewarmProgress& progress) {
    if (!first) {
      first = progress;
      started = Clock::Real().Now();
    }
    last = progress;
    if (!on_terminal) return;
    fmt::print(stderr, "\r{}\x1b[K", ProgressBar(*first, last, Clock::Real().Now() - started));
  };
  const absl::Status status = fuse::CallServer(server.call, request).status();
  if (on_terminal && first) std::fputc('\n', stderr);
  RETURN_IF_ERROR(Annotate(status, "prewarm of {}", directory));
  fmt::print("{} files, {}: all on disk\n", last.files(), FormatBytes(last.bytes()));
  return absl::OkStatus();
}

absl::Status RunRefresh(const std::string& directory) {
  ASSIGN_OR_RETURN(const Server server, FindServer(directory, /*exact_report=*/false));
  node::ControlRequest request;
  request.mutable_refresh()->set_volume_id(server.volume_id());
  return fuse::CallServer(server.call, request).status();
}

absl::Status RunSync(const std::string& directory) {
  ASSIGN_OR_RETURN(const Server server, FindServer(directory, /*exact_report=*/false));
  node::ControlRequest request;
  request.mutable_sync()->set_volume_id(server.volume_id());
  request.mutable_sync()->set_retry_seconds(kSyncRetrySeconds);
  ASSIGN_OR_RETURN(const node::ControlReply reply, fuse::CallServer(server.call, request));
  if (!reply.warning().empty()) fmt::print(stderr, "warmset: {}\n", reply.warning());
  return absl::OkStatus();
}

absl::Status RunStatus(const std::string& directory, bool json) {
  ASSIGN_OR_RETURN(const Server server, FindServer(directory, /*exact_report=*/true));
  fmt::print("{}", json ? StatusAsJson(server.report) : StatusAsText(server.report));
  return absl::OkStatus();
}

}  // namespace warmset::cli
