#include "fuse/sidecar/control_service.h"

#include <thread>

#include "base/net/channel.h"
#include "base/text.h"

namespace warmset::sidecar {
namespace {

constexpr absl::Duration kRequestWithin = absl::Seconds(10);

absl::Status Prewarm(NodeCache& cache, const node::ControlRequest::Prewarm& request,
                     const Channel& client, const std::stop_token& stop) {
  const std::vector<std::string> patterns(request.globs().begin(), request.globs().end());
  ASSIGN_OR_RETURN(const Globs selection, patterns.empty() ? Globs::All() : Globs::Parse(patterns));
  const auto send_progress = [&](const volume::CacheCounts& census) {
    node::ControlReply reply;
    reply.mutable_progress()->set_files(census.files);
    reply.mutable_progress()->set_bytes(census.bytes);
    reply.mutable_progress()->set_cached_bytes(census.cached_bytes);
    client.Send(reply).IgnoreError();
  };
  return cache.Prewarm(request.volume_id(), selection, send_progress, stop);
}

absl::Status Perform(NodeCache& cache, const node::ControlRequest& request, const Channel& client,
                     node::ControlReply& reply, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const uid_t user, client.PeerUser());
  if (user != 0 && user != geteuid()) {
    return absl::PermissionDeniedError("only root and the user who mounted it may do that");
  }
  if (request.has_prepare()) {
    ASSIGN_OR_RETURN(const std::string warning, cache.Prepare(request.prepare().volume_id(),
                                                              request.prepare().revision(), stop));
    reply.set_warning(Printable(warning));
    reply.set_writable(cache.IsWritable(request.prepare().volume_id()));
    return absl::OkStatus();
  }
  if (request.has_report()) {
    *reply.mutable_report() = cache.Report(request.report().exact(), stop);
    return absl::OkStatus();
  }
  if (request.has_refresh()) {
    ASSIGN_OR_RETURN(const auto volume, cache.Find(request.refresh().volume_id()));
    return volume->lister().Refresh(absl::InfiniteDuration(), stop);
  }
  if (request.has_prewarm()) return Prewarm(cache, request.prewarm(), client, stop);
  return absl::UnimplementedError("the cache server is too old for this request");
}

void Serve(NodeCache& cache, const Channel& client, const std::stop_token& stop) {
  const std::stop_callback hang_up(stop, [&] { client.Shutdown(); });
  const auto request = client.Receive<node::ControlRequest>(kRequestWithin);
  if (!request.ok()) return;

  const std::jthread worker([&](const std::stop_token& client_gone) {
    node::ControlReply reply;
    const absl::Status status = Perform(cache, *request, client, reply, client_gone);
    reply.mutable_status()->set_code(static_cast<int>(status.code()));
    reply.mutable_status()->set_message(Printable(Message(status)));
    client.Send(reply).IgnoreError();
    client.Shutdown();
  });
  // A client says nothing more, so this returns when one of us hangs up, and that stops the worker.
  client.Receive<node::ControlRequest>().IgnoreError();
}

}  // namespace

ControlService::ControlService(Fd listener, NodeCache& cache) : listener_(std::move(listener)) {
  threads_.Spawn([this, &cache](const std::stop_token& stop) {
    while (std::optional<Channel> accepted = Accept(listener_, stop)) {
      threads_.Spawn([&cache, client = std::make_shared<Channel>(*std::move(accepted))](
                         const std::stop_token& stop) { Serve(cache, *client, stop); });
    }
  });
}

}  // namespace warmset::sidecar
