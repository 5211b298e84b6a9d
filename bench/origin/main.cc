// bench_origin LISTENER DELAY_MS DIRECTORY [BYTES_PER_SECOND [TAIL_MS]]
// bench_origin LISTENER DELAY_MS PORT
//
// An origin with DELAY_MS of latency, on the listening socket whose descriptor is LISTENER. The
// first form serves a directory as a bucket. BYTES_PER_SECOND limits each connection, and one
// request in a hundred is delayed by TAIL_MS more. The second form is a proxy for the server at
// PORT on loopback.
//
// This program shares two cores with the programs being measured, so it uses sendfile and splice
// and never copies the data of a large file.

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <iostream>
#include <memory>
#include <thread>

#include "absl/time/clock.h"
#include "bench/origin/bucket.h"

namespace warmset::bench {
namespace {

void SetNoDelay(const Fd& socket) {
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

void Relay(std::uint16_t port, const Fd& client, absl::Duration delay) {
  const Fd server(socket(AF_INET, SOCK_STREAM, 0));
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  std::array<int, 2> ends{};
  if (connect(server.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      pipe(ends.data()) != 0) {
    return;
  }
  const Fd out(ends[0]);
  const Fd in(ends[1]);
  SetNoDelay(server);
  const auto forward = [&](const Fd& from, const Fd& to) {
    ssize_t left = splice(from.get(), nullptr, in.get(), nullptr, 1 << 20, 0);
    for (ssize_t sent = 0;
         left > 0 && (sent = splice(out.get(), nullptr, to.get(), nullptr, left, 0)) > 0;) {
      left -= sent;
      if (left == 0) return true;
    }
    return false;
  };
  for (bool replied = true;;) {
    std::array<pollfd, 2> ready{{{client.get(), POLLIN}, {server.get(), POLLIN}}};
    poll(ready.data(), ready.size(), -1);
    const bool from_client = ready[0].revents != 0;
    if (from_client && replied) absl::SleepFor(delay);
    replied = !from_client;
    if (!(from_client ? forward(client, server) : forward(server, client))) return;
  }
}

[[noreturn]] void Run(int listener, const Network& network, const std::string& backend) {
  std::signal(SIGPIPE, SIG_IGN);
  const auto bucket =
      backend.starts_with('/') ? std::make_shared<Bucket>(backend, network) : nullptr;
  while (true) {
    Fd client(accept(listener, nullptr, nullptr));
    SetNoDelay(client);
    std::thread([=, client = std::move(client)]() mutable {
      if (!bucket) return Relay(std::stoi(backend), client, network.delay);
      Connection connection(std::move(client), network);
      while (std::optional<Request> request = connection.Receive())
        bucket->Handle(*request, connection);
    }).detach();
  }
}

}  // namespace
}  // namespace warmset::bench

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc < 4 || argc > 6) {
    std::cerr << "usage: bench_origin LISTENER DELAY_MS {DIRECTORY [BYTES_PER_SECOND [TAIL_MS]] | "
                 "PORT}\n";
    return 2;
  }
  const auto number = [&](int at) { return at < argc ? std::stod(argv[at]) : 0; };
  warmset::bench::Run(std::stoi(argv[1]),
                      {absl::Milliseconds(number(2)), number(4), absl::Milliseconds(number(5))},
                      argv[3]);
}
