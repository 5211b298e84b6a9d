#pragma once

// An HTTP/1.1 server, with or without TLS, on libmicrohttpd.

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "base/fd.h"
#include "base/status.h"

namespace warmset::http {

struct Request {
  std::string_view method;
  std::string_view path;                 // Without the query.
  std::optional<std::string_view> body;  // Nothing if it was over `max_body_bytes`.
  std::stop_token stop;                  // Requested when the server is being destroyed.
};

struct Reply {
  int status = 200;
  std::string content_type = "text/plain";
  std::string body;
};

// Called from many threads at once. If it throws, the client gets a 500.
using Handler = std::function<Reply(const Request&)>;

struct ServerOptions {
  // PEM files, read again for each new connection. Empty for plain HTTP.
  std::string certificate_path;
  std::string key_path;

  int max_connections = 16;  // Any more are closed at once.
  int max_kept_alive = 0;    // While more than this many are open, each is closed after its reply.
  std::size_t max_body_bytes = 0;

  // A client is disconnected unless it finishes each step in time, however steadily it sends.
  // `idle_timeout` is for a request's headers to arrive after a TLS handshake or after a reply.
  // `timeout` is for every other step. Neither limits the handler.
  absl::Duration timeout = absl::Seconds(10);
  absl::Duration idle_timeout = absl::Seconds(10);
};

// Serves until it is destroyed. The destructor closes idle connections at once, and waits for the
// replies to requests that have already arrived.
class Server {
 public:
  virtual ~Server() = default;
};

// Each connection has a thread of its own, so one that is idle or slow holds up no other. Headers
// over 32 KiB are refused. `listener` is from ListenTcp or ListenTcpByName.
absl::StatusOr<std::unique_ptr<Server>> Serve(Fd listener, ServerOptions options, Handler handler);

}  // namespace warmset::http
