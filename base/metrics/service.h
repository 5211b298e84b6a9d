#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>

#include "base/metrics/series.h"
#include "base/net/server/server.h"
#include "base/status.h"

namespace warmset::metrics {

// In Prometheus's text format.
std::string ToText(Families families);

// Serves `GET /metrics` over plain HTTP, on its own threads. It never returns an error to its
// owner: if it cannot listen, it logs a warning and keeps retrying.
class Service {
 public:
  // Called once for each scrape, possibly from several threads at once.
  using Collector = std::function<Families(const std::stop_token&)>;

  // Connections beyond this many are closed at once.
  static constexpr int kMaxConnections = 16;

  // `address` is IP:PORT.
  Service(std::string address, Collector collect);

 private:
  absl::Status Listen();
  http::Reply Handle(const http::Request& request) const;

  const std::string address_;
  const Collector collect_;
  std::unique_ptr<http::Server> server_;  // Set by `starter_`.
  std::jthread starter_;
};

}  // namespace warmset::metrics
