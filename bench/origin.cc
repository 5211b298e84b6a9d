// bench_origin LISTENER DELAY_MS DIRECTORY [BYTES_PER_SECOND [TAIL_MS]]
// bench_origin LISTENER DELAY_MS PORT
//
// An origin with DELAY_MS of latency, on the listening socket whose descriptor is LISTENER. The
// first form serves a directory under any bucket name, read-only and without checking signatures;
// `GET /requests` returns the number of requests so far.
// BYTES_PER_SECOND limits each connection, and one request in a hundred is delayed by TAIL_MS more.
// The second form is a proxy for the server at PORT on loopback.
//
// This program shares two cores with the programs being measured, so it uses sendfile and splice
// and never copies file data.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <map>
#include <span>
#include <thread>

#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/text.h"

namespace warmset {
namespace {

constexpr std::size_t kKeysPerPage = 1000;
constexpr std::uint64_t kRequestsPerDelayedOne = 100;
constexpr off_t kPacedPieceBytes = 256 << 10;

struct Network {
  absl::Duration delay;
  double bytes_per_second = 0;  // 0 for no limit.
  absl::Duration tail;
};

std::string Decode(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '%') {
      decoded += text[at];
    } else {
      decoded += absl::HexStringToBytes(std::string(text.substr(at + 1, 2)));
      at += 2;
    }
  }
  return decoded;
}

// A request's line and headers.
struct Request {
  explicit Request(std::string_view head) {
    const std::vector<std::string_view> line = Split(head.substr(0, head.find('\r')), " ");
    method = line.at(0);
    const std::vector<std::string_view> target = Split(line.at(1), "?&");
    path = Decode(target[0]);
    for (const std::string_view pair : std::span(target).subspan(1)) {
      const std::size_t equals = std::min(pair.find('='), pair.size());
      query[std::string(pair.substr(0, equals))] =
          Decode(pair.substr(std::min(equals + 1, pair.size())));
    }
    constexpr std::string_view kRange = "\nrange: bytes=";
    if (const std::size_t at = ToLower(head).find(kRange); at != std::string::npos) {
      range = head.substr(at + kRange.size(), head.find('\r', at) - at - kRange.size());
    }
  }

  std::string method;
  std::string path;
  std::map<std::string, std::string> query;
  std::string range;
};

// Assumes that keys need no escaping in XML.
class Bucket {
 public:
  Bucket(const std::string& directory, const Network& network)
      : directory_(directory + "/"), network_(network) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
      if (!entry.is_regular_file()) continue;
      sizes_[entry.path().string().substr(directory_.size())] =
          static_cast<off_t>(entry.file_size());
    }
  }

  void Handle(Request request, int socket) {
    if (request.path == "/requests") return Send(socket, "200 OK", std::to_string(requests_));
    const bool in_tail = ++requests_ % kRequestsPerDelayedOne == 0;
    absl::SleepFor(network_.delay + (in_tail ? network_.tail : absl::ZeroDuration()));
    const std::size_t slash = request.path.find('/', 1);
    const std::string key = slash == std::string::npos ? "" : request.path.substr(slash + 1);
    const bool head = request.method == "HEAD";
    if (key.empty()) return Send(socket, "200 OK", head ? "" : List(request.query));
    const auto found = sizes_.find(key);
    if (found == sizes_.end()) {
      return Send(socket, "404 Not Found", head ? "" : "<Error><Code>NoSuchKey</Code></Error>");
    }
    SendFile(socket, request, key, found->second);
  }

 private:
  static void Send(int socket, std::string_view status, std::string_view body) {
    WriteAll(socket,
             fmt::format("HTTP/1.1 {}\r\nContent-Length: {}\r\n\r\n{}", status, body.size(), body))
        .IgnoreError();
  }

  // As with real uploaders, only a large object has a multipart-style ETag. When rclone sees that
  // form, it sends a HEAD to look for an MD5.
  static std::string ETagOf(off_t size) {
    return fmt::format("\"{:032x}{}\"", size, size > (8 << 20) ? "-1" : "");
  }

  void SendFile(int socket, const Request& request, const std::string& key, off_t size) const {
    off_t at = 0;
    off_t end = size;
    std::string head = "HTTP/1.1 200 OK\r\n";
    if (!request.range.empty()) {
      at = std::stoll(request.range);
      const std::string last = request.range.substr(request.range.find('-') + 1);
      if (!last.empty()) end = std::min<off_t>(std::stoll(last) + 1, size);
      head = fmt::format("HTTP/1.1 206 Partial Content\r\nContent-Range: bytes {}-{}/{}\r\n", at,
                         end - 1, size);
    }
    head += fmt::format(
        "ETag: {}\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\nContent-Length: {}\r\n\r\n",
        ETagOf(size), end - at);
    const bool more = request.method != "HEAD" && at < end;
    send(socket, head.data(), head.size(), more ? MSG_MORE : 0);
    if (!more) return;
    const absl::StatusOr<Fd> file = OpenFile(directory_ + key, O_RDONLY);
    const bool paced = network_.bytes_per_second > 0;
    for (absl::Time due = absl::Now(); file.ok() && at < end;) {
      const off_t piece = paced ? std::min(end - at, kPacedPieceBytes) : end - at;
      if (paced) {
        // A connection that has been held up cannot make up for more than one piece.
        const auto time = absl::Seconds(static_cast<double>(piece) / network_.bytes_per_second);
        due = std::max(due + time, absl::Now());
        absl::SleepFor(due - absl::Now());
      }
      if (sendfile(socket, file->get(), &at, piece) <= 0) return;
    }
  }

  std::string List(std::map<std::string, std::string>& query) const {
    const std::string& prefix = query["prefix"];
    const std::size_t max_keys =
        query.contains("max-keys") ? std::stoul(query["max-keys"]) : kKeysPerPage;
    std::string last = std::max(query["continuation-token"], query["start-after"]);
    auto next = last < prefix ? sizes_.lower_bound(prefix) : sizes_.upper_bound(last);
    const auto more = [&] { return next != sizes_.end() && next->first.starts_with(prefix); };
    std::string elements;
    std::size_t count = 0;
    for (; count < std::min(max_keys, kKeysPerPage) && more(); ++count) {
      const auto& [key, size] = *next;
      const std::size_t slash =
          query["delimiter"].empty() ? key.npos : key.find('/', prefix.size());
      if (slash == key.npos) {
        elements += fmt::format(
            "<Contents><Key>{}</Key><LastModified>2024-01-01T00:00:00.000Z</LastModified>"
            "<ETag>{}</ETag><Size>{}</Size></Contents>",
            key, ETagOf(size), size);
        last = key;
      } else {
        elements += fmt::format("<CommonPrefixes><Prefix>{}</Prefix></CommonPrefixes>",
                                key.substr(0, slash + 1));
        last = key.substr(0, slash + 1) + '~';
      }
      next = sizes_.upper_bound(last);
    }
    return fmt::format(
        R"(<?xml version="1.0" encoding="UTF-8"?><ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">)"
        "<Prefix>{}</Prefix><KeyCount>{}</KeyCount><IsTruncated>{}</IsTruncated>{}{}</"
        "ListBucketResult>",
        prefix, count, more(),
        more() ? fmt::format("<NextContinuationToken>{}</NextContinuationToken>", last) : "",
        elements);
  }

  const std::string directory_;
  const Network network_;
  std::map<std::string, off_t> sizes_;
  std::atomic<std::uint64_t> requests_ = 0;
};

// A client sends its next request only when it has the last reply.
void Serve(Bucket& bucket, const Fd& client) {
  std::array<char, 8192> buffer;
  std::string head;
  for (ssize_t got = 0; (got = read(client.get(), buffer.data(), buffer.size())) > 0;) {
    head.append(buffer.data(), got);
    if (!head.ends_with("\r\n\r\n")) continue;
    bucket.Handle(Request(std::exchange(head, "")), client.get());
  }
}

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
    std::thread([=, client = std::move(client)] {
      bucket ? Serve(*bucket, client) : Relay(std::stoi(backend), client, network.delay);
    }).detach();
  }
}

}  // namespace
}  // namespace warmset

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc < 4 || argc > 6) {
    std::cerr << "usage: bench_origin LISTENER DELAY_MS {DIRECTORY [BYTES_PER_SECOND [TAIL_MS]] | "
                 "PORT}\n";
    return 2;
  }
  const auto number = [&](int at) { return at < argc ? std::stod(argv[at]) : 0; };
  warmset::Run(std::stoi(argv[1]),
               {absl::Milliseconds(number(2)), number(4), absl::Milliseconds(number(5))}, argv[3]);
}
