#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>

#include "base/net/server/server.h"
#include "base/status.h"
#include "proto/node.pb.h"

namespace warmset::sidecar {

// Serves `GET /metrics` over plain HTTP, on its own threads. It never returns an error to its
// owner: if it cannot listen, it logs a warning and keeps retrying.
class MetricsService {
 public:
  // Called once for each scrape, possibly from several threads at once.
  using Reporter = std::function<node::NodeReport(const std::stop_token&)>;

  // Connections beyond this many are closed at once.
  static constexpr int kMaxConnections = 16;

  // `address` is IP:PORT.
  MetricsService(std::string address, Reporter reporter);

 private:
  absl::Status Listen();
  http::Reply Handle(const http::Request& request) const;

  const std::string address_;
  const Reporter reporter_;
  std::unique_ptr<http::Server> server_;  // Set by `starter_`.
  std::jthread starter_;
};

}  // namespace warmset::sidecar
