#include "fuse/sidecar/metrics_service.h"

#include <prometheus/text_serializer.h>

#include <utility>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/net/tls.h"
#include "fuse/sidecar/metrics.h"

namespace warmset::sidecar {

MetricsService::MetricsService(std::string address, Reporter reporter)
    : address_(std::move(address)), reporter_(std::move(reporter)) {
  starter_ = std::jthread([this](const std::stop_token& stop) {
    absl::Status listening = Listen();
    if (!listening.ok())
      LogWarning("cannot serve metrics, will keep retrying: {}", Message(listening));
    Backoff backoff(absl::Milliseconds(100), absl::Seconds(30));
    while (!listening.ok() && Clock::Real().SleepFor(backoff.Next(), stop)) listening = Listen();
  });
}

absl::Status MetricsService::Listen() {
  ASSIGN_OR_RETURN(Fd listener, ListenTcp(address_));
  ASSIGN_OR_RETURN(server_, http::Serve(std::move(listener), {.max_connections = kMaxConnections},
                                        std::bind_front(&MetricsService::Handle, this)));
  return absl::OkStatus();
}

http::Reply MetricsService::Handle(const http::Request& request) const {
  if (request.method != "GET" || request.path != "/metrics") {
    return {.status = 404, .body = "there is only GET /metrics\n"};
  }
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = prometheus::TextSerializer().Serialize(ToMetrics(reporter_(request.stop)))};
}

}  // namespace warmset::sidecar
