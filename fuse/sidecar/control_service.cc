#include "fuse/sidecar/control_service.h"

#include <thread>

#include "base/status_proto.h"
#include "base/text.h"
#include "cache/manager/commands.h"

namespace warmset::sidecar {
namespace {

constexpr absl::Duration kRequestTimeout = absl::Seconds(10);

absl::StatusOr<Globs> GlobsOrAll(const google::protobuf::RepeatedPtrField<std::string>& patterns) {
  return patterns.empty() ? Globs::All()
                          : Globs::Parse(std::vector(patterns.begin(), patterns.end()));
}

absl::StatusOr<std::string> Prewarm(manager::VolumeTable& volumes,
                                    const node::ControlRequest::Prewarm& request,
                                    std::span<const Fd> fds, const Channel& client,
                                    const std::stop_token& stop) {
  manager::PrewarmRequest prewarm{.pin = request.pin()};
  ASSIGN_OR_RETURN(prewarm.globs, GlobsOrAll(request.globs()));
  if (!request.list_name().empty()) {
    if (fds.size() != 1) return Invalid("the list did not come with the request");
    prewarm.list = volume::PathList::InFile(request.list_name(), fds[0]);
    prewarm.list->roots = {request.mount_path()};
  }
  const auto send_progress = [&](const volume::CacheCounts& counts) {
    node::ControlReply reply;
    reply.mutable_progress()->set_files(counts.files);
    reply.mutable_progress()->set_bytes(counts.bytes);
    reply.mutable_progress()->set_cached_bytes(counts.cached_bytes);
    client.Send(reply).IgnoreError();
  };
  return manager::PrewarmVolume(volumes, request.volume_id(), std::move(prewarm), send_progress,
                                stop);
}

}  // namespace

ControlService::ControlService(Fd listener, manager::VolumeTable& volumes,
                               manager::Reporter& reporter)
    : listener_(std::move(listener)), volumes_(volumes), reporter_(reporter) {
  threads_.Spawn([this](const std::stop_token& stop) {
    while (std::optional<Channel> accepted = Accept(listener_, stop)) {
      threads_.Spawn([this, client = std::make_shared<Channel>(*std::move(accepted))](
                         const std::stop_token& stop) { Serve(*client, stop); });
    }
  });
}

absl::Status ControlService::Perform(const node::ControlRequest& request, std::span<const Fd> fds,
                                     const Channel& client, node::ControlReply& reply,
                                     const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const uid_t user, client.PeerUser());
  if (user != 0 && user != geteuid()) {
    return absl::PermissionDeniedError("only root and the user who mounted it may do that");
  }
  if (request.has_prepare()) {
    ASSIGN_OR_RETURN(const manager::Prepared prepared,
                     manager::PrepareVolume(volumes_, request.prepare().volume_id(),
                                            request.prepare().revision(), stop));
    reply.set_warning(Printable(prepared.warning));
    reply.set_writable(prepared.writable);
    reply.set_scratch_bytes(prepared.scratch_bytes);
    return absl::OkStatus();
  }
  if (request.has_report()) {
    *reply.mutable_report() = reporter_.Report(request.report().exact(), stop);
    return absl::OkStatus();
  }
  if (request.has_refresh()) {
    return manager::RefreshVolume(volumes_, request.refresh().volume_id(), stop);
  }
  const auto warn = [&](const absl::StatusOr<std::string>& warning) {
    reply.set_warning(Printable(warning.value_or("")));
    return warning.status();
  };
  if (request.has_sync())
    return warn(manager::SyncVolume(volumes_, reporter_, request.sync(), stop));
  if (request.has_prewarm()) return warn(Prewarm(volumes_, request.prewarm(), fds, client, stop));
  if (request.has_evict()) {
    ASSIGN_OR_RETURN(const Globs globs, GlobsOrAll(request.evict().globs()));
    return warn(manager::EvictFromVolume(volumes_, request.evict().volume_id(), globs, stop));
  }
  return absl::UnimplementedError("the cache server is too old for this request");
}

void ControlService::Serve(const Channel& client, const std::stop_token& stop) {
  const std::stop_callback hang_up(stop, [&] { client.Shutdown(); });
  std::vector<Fd> fds;
  const auto request = client.Receive<node::ControlRequest>(kRequestTimeout, &fds);
  if (!request.ok()) return;

  ThreadGroup worker;
  worker.Spawn([&](const std::stop_token& client_gone) {
    node::ControlReply reply;
    const absl::Status status = Perform(*request, fds, client, reply, client_gone);
    StatusToProto(status, *reply.mutable_status());
    client.Send(reply).IgnoreError();
    client.Shutdown();
  });
  // A client sends only one request, so this returns when either side closes the channel. Leaving
  // the scope then stops the worker.
  client.Receive<node::ControlRequest>().IgnoreError();
}

}  // namespace warmset::sidecar
