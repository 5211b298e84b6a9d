#pragma once

// gRPC helpers. gRPC's headers are slow to compile, so include this only to serve or call gRPC.

#include <grpcpp/server.h>
#include <grpcpp/support/status.h>

#include <initializer_list>
#include <memory>
#include <string>

#include "base/status.h"
#include "base/text.h"

namespace warmset::csi {

// gRPC and Abseil use the same numbers for status codes.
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

// The destructor cancels calls in flight, waits for their handlers, and removes any socket file.
class RunningServer {
 public:
  explicit RunningServer(std::unique_ptr<grpc::Server> server) : server_(std::move(server)) {}
  RunningServer(RunningServer&&) = default;
  ~RunningServer();

 private:
  std::unique_ptr<grpc::Server> server_;
};

// Listens at `path`, replacing any socket that is there. The services must outlive the server.
absl::StatusOr<RunningServer> ServeOnSocket(const std::string& path,
                                            std::initializer_list<grpc::Service*> services);

// CSI's Identity service, which must give the same replies on every socket of a driver.
std::unique_ptr<grpc::Service> MakeIdentityService();

// The controller and a node ping each other at this interval, and disconnect if a ping gets no
// reply within the same time. This detects a peer that has lost power.
inline constexpr int kKeepaliveMilliseconds = 10'000;

}  // namespace warmset::csi
