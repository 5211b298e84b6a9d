#include "csi/common/rpc.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <chrono>

#include "csi/common/driver.h"
#include "proto/csi.grpc.pb.h"

namespace warmset::csi {
namespace {

class IdentityService final : public spec::Identity::Service {
  grpc::Status GetPluginInfo(grpc::ServerContext*, const spec::Empty*,
                             spec::GetPluginInfoResponse* reply) override {
    reply->set_name(kDriverName);
    reply->set_vendor_version(WARMSET_VERSION);
    return grpc::Status::OK;
  }

  grpc::Status GetPluginCapabilities(grpc::ServerContext*, const spec::Empty*,
                                     spec::GetPluginCapabilitiesResponse* reply) override {
    using Service = spec::GetPluginCapabilitiesResponse::Service;
    for (const Service::Type type :
         {Service::CONTROLLER_SERVICE, Service::VOLUME_ACCESSIBILITY_CONSTRAINTS}) {
      reply->add_capabilities()->mutable_service()->set_type(type);
    }
    reply->add_capabilities()->mutable_volume_expansion()->set_type(
        spec::GetPluginCapabilitiesResponse::VolumeExpansion::ONLINE);
    return grpc::Status::OK;
  }

  grpc::Status Probe(grpc::ServerContext*, const spec::Empty*, spec::Empty*) override {
    return grpc::Status::OK;
  }
};

}  // namespace

RunningServer::~RunningServer() {
  if (server_) server_->Shutdown(std::chrono::system_clock::now());
}

absl::StatusOr<RunningServer> ServeOnSocket(const std::string& path,
                                            std::initializer_list<grpc::Service*> services) {
  grpc::ServerBuilder builder;
  builder.AddListeningPort("unix:" + path, grpc::InsecureServerCredentials());
  for (grpc::Service* service : services) builder.RegisterService(service);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) return Error(Code::kUnavailable, "cannot listen at {}", path);
  return RunningServer(std::move(server));
}

std::unique_ptr<grpc::Service> MakeIdentityService() { return std::make_unique<IdentityService>(); }

}  // namespace warmset::csi
