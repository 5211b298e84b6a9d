#include "csi/controller/provision/csi_service.h"

#include "csi/common/rpc.h"
#include "proto/csi.grpc.pb.h"

namespace warmset::csi {
namespace {

class CsiControllerService final : public Listener, public spec::Controller::Service {
 public:
  explicit CsiControllerService(Provisioner& provisioner) : provisioner_(provisioner) {}

  absl::Status Listen(const std::string& path) {
    ASSIGN_OR_RETURN(RunningServer server, ServeOnSocket(path, {identity_.get(), this}));
    server_.emplace(std::move(server));
    return absl::OkStatus();
  }

 private:
  grpc::Status CreateVolume(grpc::ServerContext*, const spec::CreateVolumeRequest* request,
                            spec::CreateVolumeResponse* reply) override {
    return ToGrpc(provisioner_.Create(*request), reply);
  }

  grpc::Status DeleteVolume(grpc::ServerContext*, const spec::DeleteVolumeRequest* request,
                            spec::Empty*) override {
    return ToGrpc(provisioner_.Delete(*request));
  }

  grpc::Status ValidateVolumeCapabilities(
      grpc::ServerContext*, const spec::ValidateVolumeCapabilitiesRequest* request,
      spec::ValidateVolumeCapabilitiesResponse* reply) override {
    return ToGrpc(provisioner_.Validate(*request), reply);
  }

  grpc::Status GetCapacity(grpc::ServerContext*, const spec::GetCapacityRequest* request,
                           spec::GetCapacityResponse* reply) override {
    *reply = provisioner_.Capacity(*request);
    return grpc::Status::OK;
  }

  grpc::Status ControllerExpandVolume(grpc::ServerContext*,
                                      const spec::ControllerExpandVolumeRequest* request,
                                      spec::ControllerExpandVolumeResponse* reply) override {
    return ToGrpc(provisioner_.Expand(*request), reply);
  }

  grpc::Status ControllerGetCapabilities(grpc::ServerContext*, const spec::Empty*,
                                         spec::ControllerGetCapabilitiesResponse* reply) override {
    using Rpc = spec::ControllerGetCapabilitiesResponse::Rpc;
    for (const Rpc::Type type : {Rpc::CREATE_DELETE_VOLUME, Rpc::GET_CAPACITY, Rpc::EXPAND_VOLUME,
                                 Rpc::SINGLE_NODE_MULTI_WRITER}) {
      reply->add_capabilities()->mutable_rpc()->set_type(type);
    }
    return grpc::Status::OK;
  }

  Provisioner& provisioner_;
  const std::unique_ptr<grpc::Service> identity_ = MakeIdentityService();
  std::optional<RunningServer> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> ServeProvisioner(const std::string& socket_path,
                                                           Provisioner& provisioner) {
  auto service = std::make_unique<CsiControllerService>(provisioner);
  RETURN_IF_ERROR(service->Listen(socket_path));
  return service;
}

}  // namespace warmset::csi
