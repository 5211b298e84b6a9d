#include "fuse/sidecar/control_service.h"

#include <thread>

#include "base/status_proto.h"
#include "base/text.h"
#include "cache/manager/commands.h"

namespace warmset::sidecar {
namespace {

constexpr absl::Duration kRequestTimeout = absl::Seconds(10);

absl::Status Prewarm(manager::VolumeTable& volumes, const node::ControlRequest::Prewarm& request,
                     const Channel& client, const std::stop_token& stop) {
  const std::vector<std::string> patterns(request.globs().begin(), request.globs().end());
  ASSIGN_OR_RETURN(const Globs selection, patterns.empty() ? Globs::All() : Globs::Parse(patterns));
  const auto send_progress = [&](const volume::CacheCounts& counts) {
    node::ControlReply reply;
    reply.mutable_progress()->set_files(counts.files);
    reply.mutable_progress()->set_bytes(counts.bytes);
    reply.mutable_progress()->set_cached_bytes(counts.cached_bytes);
    client.Send(reply).IgnoreError();
  };
  return manager::PrewarmVolume(volumes, request.volume_id(), selection, send_progress, stop);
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

absl::Status ControlService::Perform(const node::ControlRequest& request, const Channel& client,
                                     node::ControlReply& reply, const std::stop_token& stop) {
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
    return absl::OkStatus();
  }
  if (request.has_report()) {
    *reply.mutable_report() = reporter_.Report(request.report().exact(), stop);
    return absl::OkStatus();
  }
  if (request.has_refresh()) {
    return manager::RefreshVolume(volumes_, request.refresh().volume_id(), stop);
  }
  if (request.has_sync()) {
    ASSIGN_OR_RETURN(const std::string set_aside,
                     manager::SyncVolume(volumes_, reporter_, request.sync(), stop));
    reply.set_warning(Printable(set_aside));
    return absl::OkStatus();
  }
  if (request.has_prewarm()) return Prewarm(volumes_, request.prewarm(), client, stop);
  return absl::UnimplementedError("the cache server is too old for this request");
}

void ControlService::Serve(const Channel& client, const std::stop_token& stop) {
  const std::stop_callback hang_up(stop, [&] { client.Shutdown(); });
  const auto request = client.Receive<node::ControlRequest>(kRequestTimeout);
  if (!request.ok()) return;

  ThreadGroup worker;
  worker.Spawn([&](const std::stop_token& client_gone) {
    node::ControlReply reply;
    const absl::Status status = Perform(*request, client, reply, client_gone);
    StatusToProto(status, *reply.mutable_status());
    client.Send(reply).IgnoreError();
    client.Shutdown();
  });
  // A client sends only one request, so this returns when either side closes the channel. Leaving
  // the scope then stops the worker.
  client.Receive<node::ControlRequest>().IgnoreError();
}

}  // namespace warmset::sidecar
