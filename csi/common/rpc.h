#pragma once

// gRPC glue. Its headers are slow to compile, so only files that serve or call gRPC include this.

#include <grpcpp/server.h>
#include <grpcpp/support/status.h>

#include <initializer_list>
#include <memory>
#include <string>

#include "base/status.h"
#include "base/text.h"

namespace warmset::csi {

// Both number their codes alike.
inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), Printable(Message(status))};
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<Code>(status.error_code()), status.error_message()};
}

template <typename Reply>
grpc::Status ToGrpc(absl::StatusOr<Reply> result, Reply* reply) {
  if (!result.ok()) return ToGrpc(result.status());
  *reply = *std::move(result);
  return grpc::Status::OK;
}

// Its destructor cancels the calls in flight, waits for their handlers, and removes a socket file.
class RunningServer {
 public:
  explicit RunningServer(std::unique_ptr<grpc::Server> server) : server_(std::move(server)) {}
  RunningServer(RunningServer&&) = default;
  ~RunningServer();

 private:
  std::unique_ptr<grpc::Server> server_;
};

// Listens at `path`, in place of any socket that is there. The services must outlive the server.
absl::StatusOr<RunningServer> ServeOnSocket(const std::string& path,
                                            std::initializer_list<grpc::Service*> services);

// CSI's Identity service, which must say the same on every socket of a driver.
std::unique_ptr<grpc::Service> MakeIdentityService();

// The controller and a node ping each other this often, and hang up after as long with no answer.
// That is how each notices the other's power cut.
inline constexpr int kKeepaliveMilliseconds = 10'000;

}  // namespace warmset::csi
