#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "base/fd.h"

namespace warmset::bench {

struct Network {
  absl::Duration delay;         // Before each reply.
  double bytes_per_second = 0;  // For each connection. 0 for no limit.
  absl::Duration tail;          // The further delay of one reply in a hundred.

  absl::Duration TimeFor(off_t bytes) const {
    return absl::Seconds(bytes_per_second > 0 ? static_cast<double>(bytes) / bytes_per_second : 0);
  }
};

struct Request {
  // Empty if there is none. `name` is in lower case.
  std::string Header(const std::string& name) const;

  std::string method;
  std::string path;
  std::map<std::string, std::string> query;
  std::map<std::string, std::string> headers;
  off_t body_bytes = 0;
  std::string body;  // Empty if it had more than kMaxKeptBytes.
};

inline constexpr off_t kMaxKeptBytes = 4 << 20;

std::string DecodeUrl(std::string_view text);

// The server's end of an HTTP connection, at the network's rate. Large bodies never pass through
// this process's memory. A client must send its next request only when it has the last reply.
class Connection {
 public:
  Connection(Fd socket, const Network& network) : socket_(std::move(socket)), network_(network) {}

  // Returns nullopt once the client has gone.
  std::optional<Request> Receive();

  // `headers` has a line for each one.
  void Reply(std::string_view status, std::string_view body = "", std::string_view headers = "");

  // These send a reply in two steps.
  void SendHead(std::string_view status, std::string_view headers, off_t length, bool has_body);
  void SendBytes(std::string_view bytes);
  void SendFile(const Fd& file, off_t offset, off_t size);

 private:
  // Calls `transfer` with the size of each piece when it is due, and takes back the bytes moved.
  template <typename Transfer>
  bool Pace(off_t size, const Transfer& transfer) const;

  const Fd socket_;
  const Network network_;
};

}  // namespace warmset::bench
