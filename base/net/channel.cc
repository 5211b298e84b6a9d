#include "base/net/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/clock.h"

namespace warmset {
namespace {

constexpr std::uint32_t kMaxMessageBytes = 64 << 20;
constexpr std::size_t kMaxFds = 8;

struct alignas(cmsghdr) ControlBuffer {
  char bytes[CMSG_SPACE(kMaxFds * sizeof(int))] = {};
};

absl::Status AsUnavailable(const absl::Status& status) {
  return {Code::kUnavailable, status.message()};
}

// Creates a socket, and calls `bind_or_connect` on it.
absl::StatusOr<Fd> OpenSocket(const std::string& address, std::string_view action, int flags,
                              int (*bind_or_connect)(int, const sockaddr*, socklen_t)) {
  sockaddr_un name{.sun_family = AF_UNIX};
  if (address.size() >= sizeof name.sun_path) {
    return Error(Code::kInvalidArgument, "{} is too long for a socket's path", address);
  }
  std::ranges::copy(address, name.sun_path);
  if (address.starts_with('@')) name.sun_path[0] = '\0';
  const socklen_t length = offsetof(sockaddr_un, sun_path) + address.size();

  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  if (!fd.valid() ||
      bind_or_connect(fd.get(), reinterpret_cast<const sockaddr*>(&name), length) != 0) {
    const bool no_listener = errno == ECONNREFUSED || errno == ENOENT;
    const absl::Status error = ErrnoError("{} {}", action, address);
    return absl::Status(no_listener ? Code::kNotFound : Code::kUnavailable, error.message());
  }
  return fd;
}

// Returns the events that occurred within `timeout`.
int Poll(const Fd& fd, short events, absl::Duration timeout) {
  pollfd watch{.fd = fd.get(), .events = events};
  const timespec wait = absl::ToTimespec(std::max(timeout, absl::ZeroDuration()));
  TEMP_FAILURE_RETRY(
      ppoll(&watch, 1, timeout == absl::InfiniteDuration() ? nullptr : &wait, nullptr));
  return watch.revents;
}

absl::Status ReceiveAll(const Fd& socket, std::span<char> out, std::vector<Fd>& fds) {
  while (!out.empty()) {
    ASSIGN_OR_RETURN(const std::size_t count, ReceiveWithFds(socket, out, fds));
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Channel> Channel::Connect(const std::string& address) {
  // Connect without blocking, or a frozen listener with a full backlog would block us forever.
  ASSIGN_OR_RETURN(Fd socket, OpenSocket(address, "connect to", SOCK_NONBLOCK, connect));
  if (fcntl(socket.get(), F_SETFL, 0) != 0) return AsUnavailable(ErrnoError("set up a socket"));
  return Channel(std::move(socket));
}

absl::Status Channel::SendBytes(std::string_view bytes, std::span<const int> fds) const {
  if (bytes.size() > kMaxMessageBytes || fds.size() > kMaxFds) {
    return Error(Code::kInvalidArgument, "a message is too large to send");
  }
  const auto length = static_cast<std::uint32_t>(bytes.size());
  std::string frame(reinterpret_cast<const char*>(&length), sizeof length);
  frame += bytes;

  ControlBuffer control;
  iovec rest{frame.data(), frame.size()};
  msghdr message{.msg_iov = &rest, .msg_iovlen = 1};
  if (!fds.empty()) {
    message.msg_control = control.bytes;
    message.msg_controllen = CMSG_SPACE(fds.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(fds.size_bytes());
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), fds.data(), fds.size_bytes());
  }
  while (rest.iov_len > 0) {
    const ssize_t count = TEMP_FAILURE_RETRY(sendmsg(socket_.get(), &message, MSG_NOSIGNAL));
    if (count < 0) return AsUnavailable(ErrnoError("send a message"));
    rest = {static_cast<char*>(rest.iov_base) + count, rest.iov_len - count};
    message.msg_controllen = 0;  // The descriptors went with the first byte.
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Channel::ReceiveBytes(absl::Duration timeout,
                                                  std::vector<Fd>* fds) const {
  if (Poll(socket_, POLLIN, timeout) == 0) {
    return Error(Code::kDeadlineExceeded, "timed out waiting for a message");
  }
  std::vector<Fd> received;
  std::uint32_t length = 0;
  RETURN_IF_ERROR(ReceiveAll(socket_, {reinterpret_cast<char*>(&length), sizeof length}, received));
  if (length > kMaxMessageBytes) return Error(Code::kUnavailable, "a message is too large");
  std::string bytes(length, '\0');
  RETURN_IF_ERROR(ReceiveAll(socket_, bytes, received));
  if (fds != nullptr) *fds = std::move(received);
  return bytes;
}

void Channel::Shutdown() const { shutdown(socket_.get(), SHUT_RDWR); }

bool Channel::Closed() const { return Poll(socket_, POLLRDHUP, absl::ZeroDuration()) != 0; }

absl::StatusOr<uid_t> Channel::PeerUser() const {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) {
    return AsUnavailable(ErrnoError("identify a socket's peer"));
  }
  return peer.uid;
}

absl::StatusOr<Fd> Listen(const std::string& address) {
  if (!address.starts_with('@')) unlink(address.c_str());
  ASSIGN_OR_RETURN(Fd socket, OpenSocket(address, "listen on", SOCK_NONBLOCK, bind));
  if (listen(socket.get(), SOMAXCONN) != 0) return ErrnoError("listen on {}", address);
  return socket;
}

std::optional<Channel> Accept(const Fd& listener, const std::stop_token& stop) {
  // Poll for a stop request. shutdown(2) cannot be used to wake this thread, because another
  // process may keep using the listener.
  constexpr absl::Duration kPollInterval = absl::Milliseconds(100);
  while (!stop.stop_requested()) {
    if (Poll(listener, POLLIN, kPollInterval) == 0) continue;
    Fd socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket.valid()) return Channel(std::move(socket));
    Clock::Real().SleepFor(kPollInterval, stop);  // Out of descriptors, most likely.
  }
  return std::nullopt;
}

absl::StatusOr<std::pair<Fd, Fd>> SocketPair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return ErrnoError("create a socket pair");
  }
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

absl::StatusOr<std::size_t> ReceiveWithFds(const Fd& socket, std::span<char> out,
                                           std::vector<Fd>& fds) {
  ControlBuffer control;
  iovec piece{out.data(), out.size()};
  msghdr message{.msg_iov = &piece,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes,
                 .msg_controllen = sizeof control.bytes};
  const ssize_t count = TEMP_FAILURE_RETRY(recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC));
  if (count < 0) return AsUnavailable(ErrnoError("receive a message"));
  if (count == 0) return Error(Code::kUnavailable, "the other process closed the connection");

  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header && header->cmsg_type == SCM_RIGHTS) {
    std::vector<int> raw((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(raw.data(), CMSG_DATA(header), raw.size() * sizeof(int));
    for (const int fd : raw) fds.emplace_back(fd);
  }
  return count;
}

}  // namespace warmset
