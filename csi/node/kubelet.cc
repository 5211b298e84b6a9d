#include "csi/node/kubelet.h"

#include <unistd.h>

#include <atomic>

#include "base/files.h"
#include "base/log.h"
#include "csi/common/rpc.h"
#include "csi/kube/well_known.h"
#include "proto/csi.grpc.pb.h"
#include "proto/registration.grpc.pb.h"

namespace warmset::csi {
namespace {

namespace registration = pluginregistration;

constexpr absl::Duration kSocketPollInterval = absl::Seconds(1);

class NodeService final : public spec::Node::Service {
 public:
  NodeService(std::string node_name, Mounter& mounter, metrics::OutcomeCounters& calls,
              std::stop_token stop)
      : node_name_(std::move(node_name)),
        mounter_(mounter),
        calls_(calls),
        stop_(std::move(stop)) {}

 private:
  grpc::Status Counted(const char* kind, const absl::Status& status) {
    calls_.Count(kind, status.ok() ? "ok" : "error");
    return ToGrpc(status);
  }

  Call CallOf(grpc::ServerContext* context) const {
    return {Clock::Real().Now() + (absl::FromChrono(context->deadline()) - absl::Now()),
            [context] { return context->IsCancelled(); }, stop_};
  }

  grpc::Status NodeStageVolume(grpc::ServerContext* context,
                               const spec::NodeStageVolumeRequest* request, spec::Empty*) override {
    return Counted("stage", WithReasonInMessage(mounter_.Stage(*request, CallOf(context))));
  }

  grpc::Status NodeUnstageVolume(grpc::ServerContext* context,
                                 const spec::NodeUnstageVolumeRequest* request,
                                 spec::Empty*) override {
    return Counted("unstage", mounter_.Unstage(*request, CallOf(context)));
  }

  grpc::Status NodePublishVolume(grpc::ServerContext* context,
                                 const spec::NodePublishVolumeRequest* request,
                                 spec::Empty*) override {
    return Counted("publish", WithReasonInMessage(mounter_.Publish(*request, CallOf(context))));
  }

  grpc::Status NodeUnpublishVolume(grpc::ServerContext* context,
                                   const spec::NodeUnpublishVolumeRequest* request,
                                   spec::Empty*) override {
    return Counted("unpublish", mounter_.Unpublish(*request, CallOf(context)));
  }

  grpc::Status NodeGetVolumeStats(grpc::ServerContext*,
                                  const spec::NodeGetVolumeStatsRequest* request,
                                  spec::NodeGetVolumeStatsResponse* reply) override {
    return ToGrpc(mounter_.Stats(*request), reply);
  }

  grpc::Status NodeGetCapabilities(grpc::ServerContext*, const spec::Empty*,
                                   spec::NodeGetCapabilitiesResponse* reply) override {
    using Rpc = spec::NodeGetCapabilitiesResponse::Rpc;
    for (const Rpc::Type type : {Rpc::STAGE_UNSTAGE_VOLUME, Rpc::GET_VOLUME_STATS,
                                 Rpc::SINGLE_NODE_MULTI_WRITER, Rpc::VOLUME_MOUNT_GROUP}) {
      reply->add_capabilities()->mutable_rpc()->set_type(type);
    }
    return grpc::Status::OK;
  }

  grpc::Status NodeGetInfo(grpc::ServerContext*, const spec::Empty*,
                           spec::NodeGetInfoResponse* reply) override {
    reply->set_node_id(node_name_);
    auto& segments = *reply->mutable_accessible_topology()->mutable_segments();
    segments[kube::kTopologyKey] = TopologySegment(node_name_);
    return grpc::Status::OK;
  }

  const std::string node_name_;
  Mounter& mounter_;
  metrics::OutcomeCounters& calls_;
  const std::stop_token stop_;
};

class RegistrationService final : public registration::Registration::Service {
 public:
  RegistrationService(std::string endpoint, std::string ready_path)
      : endpoint_(std::move(endpoint)), ready_path_(std::move(ready_path)) {}

  bool refused() const { return refused_; }

 private:
  grpc::Status GetInfo(grpc::ServerContext*, const registration::Empty*,
                       registration::PluginInfo* info) override {
    info->set_type("CSIPlugin");
    info->set_name(kDriverName);
    info->set_endpoint(endpoint_);
    info->add_supported_versions("1.0.0");
    return grpc::Status::OK;
  }

  grpc::Status NotifyRegistrationStatus(grpc::ServerContext*,
                                        const registration::RegistrationStatus* status,
                                        registration::Empty*) override {
    if (!status->plugin_registered()) {
      LogWarning("kubelet refused the plugin: {}", status->error());
      refused_ = true;
      return grpc::Status::OK;
    }
    LogInfo("registered with kubelet");
    return ToGrpc(ReplaceFile(ready_path_, ""));
  }

  const std::string endpoint_;
  const std::string ready_path_;
  std::atomic<bool> refused_ = false;
};

// Returns at `stop`, or when the sockets must be recreated.
absl::Status ServeOnce(const KubeletOptions& options, const std::string& csi_socket,
                       Mounter& mounter, metrics::OutcomeCounters& calls,
                       const std::stop_token& stop) {
  const std::string registration_socket =
      fmt::format("{}/plugins_registry/{}-reg.sock", options.directory, kDriverName);
  const std::unique_ptr<grpc::Service> identity = MakeIdentityService();
  NodeService node(options.node_name, mounter, calls, stop);
  RegistrationService registration(csi_socket, options.ready_path);

  // Serve the CSI socket first: kubelet calls it as soon as the registration socket appears.
  ASSIGN_OR_RETURN(const RunningServer csi, ServeOnSocket(csi_socket, {identity.get(), &node}));
  ASSIGN_OR_RETURN(const RunningServer registrar,
                   ServeOnSocket(registration_socket, {&registration}));
  while (Clock::Real().SleepFor(kSocketPollInterval, stop) && !registration.refused() &&
         access(csi_socket.c_str(), F_OK) == 0 && access(registration_socket.c_str(), F_OK) == 0) {
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status WithReasonInMessage(const absl::Status& mounted) {
  const ReasonedMessage text{ReasonOf(mounted, Reason::kMountFailed), Message(mounted)};
  return WithMessage(mounted, text.ToString());
}

absl::Status ServeKubelet(const KubeletOptions& options, Mounter& mounter,
                          metrics::OutcomeCounters& calls, const std::stop_token& stop) {
  const std::string directory = fmt::format("{}/plugins/{}", options.directory, kDriverName);
  while (!stop.stop_requested()) {
    RETURN_IF_ERROR(MakeDirectories(directory));
    // After a forced pod deletion the previous plugin may still be running, and would delete the
    // new sockets when it exits.
    const absl::StatusOr<Fd> lock = TryLockFile(directory + "/lock");
    if (lock.status().code() == Code::kUnavailable) {
      Clock::Real().SleepFor(kSocketPollInterval, stop);
      continue;
    }
    RETURN_IF_ERROR(lock.status());
    RETURN_IF_ERROR(ServeOnce(options, directory + "/csi.sock", mounter, calls, stop));
  }
  return absl::OkStatus();
}

}  // namespace warmset::csi
