#include "fuse/sidecar/metrics_service.h"

#include <poll.h>
#include <prometheus/text_serializer.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>
#include <optional>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/net/tls.h"
#include "fuse/sidecar/metrics.h"

// One request a connection is all the HTTP that a scrape takes. prometheus-cpp's own server would
// be more libraries to load at each restart, and cpp-httplib's fails on descriptors above 1023,
// which a server with a full cache is far beyond.

namespace warmset::sidecar {
namespace {

constexpr std::size_t kMaxHeadBytes = 16 << 10;
constexpr absl::Duration kTimeout = absl::Seconds(10);  // For all of a request, or of a reply.

bool Await(const Fd& socket, short event, absl::Time deadline) {
  const auto left = static_cast<int>(absl::ToInt64Milliseconds(deadline - Clock::Real().Now()));
  pollfd ready{socket.get(), event};
  return left > 0 && poll(&ready, 1, left) != 0;
}

bool IsTransient(ssize_t result) { return result < 0 && (errno == EAGAIN || errno == EINTR); }

// The request line and the headers. Nothing if they are late, too long or broken off.
std::optional<std::string> ReceiveHead(const Fd& socket) {
  const absl::Time deadline = Clock::Real().Now() + kTimeout;
  std::string head;
  while (head.size() < kMaxHeadBytes && Await(socket, POLLIN, deadline)) {
    std::array<char, 4096> piece;
    const ssize_t got = recv(socket.get(), piece.data(), piece.size(), 0);
    if (IsTransient(got)) continue;
    if (got <= 0) break;
    head.append(piece.data(), got);
    if (head.find("\r\n\r\n") != std::string::npos) return head;
  }
  return std::nullopt;
}

void Reply(const Fd& socket, std::string_view status, std::string_view body) {
  const std::string reply = fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
      "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
      status, body.size(), body);
  const absl::Time deadline = Clock::Real().Now() + kTimeout;
  for (std::string_view rest = reply; !rest.empty() && Await(socket, POLLOUT, deadline);) {
    const ssize_t sent = send(socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (IsTransient(sent)) continue;
    if (sent < 0) return;
    rest.remove_prefix(sent);
  }
}

void Serve(const Fd& socket, const MetricsService::Reporter& reporter,
           const std::stop_token& stop) {
  const std::stop_callback hang_up(stop, [&] { shutdown(socket.get(), SHUT_RDWR); });
  const std::optional<std::string> head = ReceiveHead(socket);
  if (!head) return;
  if (head->starts_with("GET /metrics ") || head->starts_with("GET /metrics?")) {
    Reply(socket, "200 OK", prometheus::TextSerializer().Serialize(ToMetrics(reporter(stop))));
  } else {
    Reply(socket, "404 Not Found", "there is only GET /metrics\n");
  }
}

}  // namespace

MetricsService::MetricsService(std::string address, Reporter reporter)
    : address_(std::move(address)), reporter_(std::move(reporter)) {
  threads_.Spawn(std::bind_front(&MetricsService::Listen, this));
}

void MetricsService::Listen(const std::stop_token& stop) {
  absl::StatusOr<Fd> listener = ListenTcp(address_);
  if (!listener.ok()) LogWarning("no metrics for now: {}", Message(listener.status()));
  for (Backoff backoff(absl::Milliseconds(100), absl::Seconds(30)); !listener.ok();) {
    if (!Clock::Real().SleepFor(backoff.Next(), stop)) return;
    listener = ListenTcp(address_);
  }
  while (!stop.stop_requested()) {
    const auto socket = std::make_shared<Fd>(AcceptTcp(*listener, stop));
    if (!socket->valid() || callers_ >= kMaxCallers) continue;
    ++callers_;
    threads_.Spawn([this, socket](const std::stop_token& stop) {
      Serve(*socket, reporter_, stop);
      shutdown(socket->get(), SHUT_WR);
      --callers_;
    });
  }
}

}  // namespace warmset::sidecar
