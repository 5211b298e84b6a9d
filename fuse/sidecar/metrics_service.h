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

// Answers `GET /metrics` over plain HTTP, on threads of its own. Nothing that goes wrong with it
// reaches its owner: if it cannot listen, it says so in the log and keeps trying.
class MetricsService {
 public:
  // Called once for each scrape, and by several at a time.
  using Reporter = std::function<node::NodeReport(const std::stop_token&)>;

  // Connections beyond this many are closed at once.
  static constexpr int kMaxCallers = 16;

  // `address` is IP:PORT.
  MetricsService(std::string address, Reporter reporter);

 private:
  absl::Status Listen();
  http::Reply Answer(const http::Request& request) const;

  const std::string address_;
  const Reporter reporter_;
  std::unique_ptr<http::Server> server_;  // Set by `starter_`.
  std::jthread starter_;
};

}  // namespace warmset::sidecar
