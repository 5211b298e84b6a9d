#pragma once

#include <atomic>
#include <functional>
#include <stop_token>
#include <string>

#include "base/threads.h"
#include "proto/node.pb.h"

namespace warmset::sidecar {

// Answers `GET /metrics` over plain HTTP, on threads of its own. Nothing that goes wrong with it
// reaches its owner: if it cannot listen, it says so in the log and keeps trying.
class MetricsService {
 public:
  // Called once for each scrape, and by several at a time.
  using Reporter = std::function<node::NodeReport(const std::stop_token&)>;

  // Beyond this many at once, callers are hung up on.
  static constexpr int kMaxCallers = 16;

  // `address` is IP:PORT.
  MetricsService(std::string address, Reporter reporter);

 private:
  void Listen(const std::stop_token& stop);

  const std::string address_;
  const Reporter reporter_;
  std::atomic<int> callers_ = 0;
  ThreadGroup threads_;
};

}  // namespace warmset::sidecar
