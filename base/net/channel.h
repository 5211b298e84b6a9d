#pragma once

// Passes messages and file descriptors between processes on one node.

#include <sys/types.h>

#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "base/fd.h"
#include "base/status.h"

namespace warmset {

// A connected Unix socket that carries length-prefixed protobuf messages. One thread may send while
// another receives. Every socket failure, including end of stream, is Unavailable.
//
// An address is a path, or "@name" in the abstract namespace.
class Channel {
 public:
  explicit Channel(Fd socket) : socket_(std::move(socket)) {}

  // NotFound if nobody listens there.
  static absl::StatusOr<Channel> Connect(const std::string& address);

  template <typename Message>
  absl::Status Send(const Message& message, std::span<const int> fds = {}) const {
    return SendBytes(message.SerializeAsString(), fds);
  }

  // Descriptors that came with the message go to `fds`, or are closed.
  //   DeadlineExceeded: nothing began to arrive within `timeout`.
  template <typename Message>
  absl::StatusOr<Message> Receive(absl::Duration timeout = absl::InfiniteDuration(),
                                  std::vector<Fd>* fds = nullptr) const {
    ASSIGN_OR_RETURN(const std::string bytes, ReceiveBytes(timeout, fds));
    Message message;
    if (!message.ParseFromString(bytes)) return Error(Code::kUnavailable, "cannot parse a message");
    return message;
  }

  // Makes any Send or Receive in progress on another thread fail, and all later ones.
  void Shutdown() const;

  // Whether the other end has closed the connection.
  bool Closed() const;

  absl::StatusOr<uid_t> PeerUser() const;

 private:
  absl::Status SendBytes(std::string_view bytes, std::span<const int> fds) const;
  absl::StatusOr<std::string> ReceiveBytes(absl::Duration timeout, std::vector<Fd>* fds) const;

  Fd socket_;
};

// Listens at `address`, replacing any existing socket file.
absl::StatusOr<Fd> Listen(const std::string& address);

// The next connection, or nothing once `stop` is requested.
std::optional<Channel> Accept(const Fd& listener, const std::stop_token& stop);

absl::StatusOr<std::pair<Fd, Fd>> SocketPair();

// One recvmsg(2) that appends any descriptors to `fds`. Returns the count of bytes, never 0.
absl::StatusOr<std::size_t> ReceiveWithFds(const Fd& socket, std::span<char> out,
                                           std::vector<Fd>& fds);

}  // namespace warmset
