#include "base/metrics/service.h"

#include <prometheus/text_serializer.h>

#include <utility>
#include <vector>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/net/tls.h"

namespace warmset::metrics {

std::string ToText(Families families) {
  std::vector<prometheus::MetricFamily> list;
  for (auto& [name, family] : families) list.push_back(std::move(family));
  return prometheus::TextSerializer().Serialize(list);
}

Service::Service(std::string address, Collector collect)
    : address_(std::move(address)), collect_(std::move(collect)) {
  starter_ = std::jthread([this](const std::stop_token& stop) {
    absl::Status listening = Listen();
    if (!listening.ok())
      LogWarning("cannot serve metrics, will keep retrying: {}", Message(listening));
    Backoff backoff(absl::Milliseconds(100), absl::Seconds(30));
    while (!listening.ok() && Clock::Real().SleepFor(backoff.Next(), stop)) listening = Listen();
  });
}

absl::Status Service::Listen() {
  ASSIGN_OR_RETURN(Fd listener, ListenTcp(address_));
  ASSIGN_OR_RETURN(server_, http::Serve(std::move(listener), {.max_connections = kMaxConnections},
                                        std::bind_front(&Service::Handle, this)));
  return absl::OkStatus();
}

http::Reply Service::Handle(const http::Request& request) const {
  if (request.method != "GET" || request.path != "/metrics") {
    return {.status = 404, .body = "there is only GET /metrics\n"};
  }
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = ToText(collect_(request.stop))};
}

}  // namespace warmset::metrics
