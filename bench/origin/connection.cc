#include "bench/origin/connection.h"

#include <sys/sendfile.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/text.h"

namespace warmset::bench {
namespace {

constexpr off_t kPacedPieceBytes = 256 << 10;
constexpr std::string_view kEndOfHead = "\r\n\r\n";

Request ParseHead(std::string_view head) {
  const std::vector<std::string_view> lines = Split(head, "\r\n");
  const std::vector<std::string_view> first = Split(lines.at(0), " ");
  const std::vector<std::string_view> target = Split(first.at(1), "?&");
  Request request{.method = std::string(first[0]), .path = DecodeUrl(target[0])};
  for (const std::string_view pair : std::span(target).subspan(1)) {
    const std::size_t equals = std::min(pair.find('='), pair.size());
    request.query[std::string(pair.substr(0, equals))] =
        DecodeUrl(pair.substr(std::min(equals + 1, pair.size())));
  }
  for (const std::string_view line : std::span(lines).subspan(1)) {
    const std::size_t colon = line.find(':');
    if (colon != line.npos)
      request.headers[ToLower(line.substr(0, colon))] = Trim(line.substr(colon + 1));
  }
  request.body_bytes = std::stoll("0" + request.Header("content-length"));
  return request;
}

}  // namespace

std::string Request::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string DecodeUrl(std::string_view text) {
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

template <typename Transfer>
bool Connection::Pace(off_t size, const Transfer& transfer) const {
  const bool paced = network_.bytes_per_second > 0;
  for (absl::Time due = absl::Now(); size > 0;) {
    const off_t piece = paced ? std::min(size, kPacedPieceBytes) : size;
    // A connection that has been held up cannot make up for more than one piece.
    due = std::max(due + network_.TimeFor(piece), absl::Now());
    absl::SleepFor(due - absl::Now());
    const ssize_t moved = transfer(piece);
    if (moved <= 0) return false;
    size -= moved;
  }
  return true;
}

std::optional<Request> Connection::Receive() {
  std::array<char, 8192> buffer;
  std::string received;
  while (received.find(kEndOfHead) == std::string::npos) {
    const ssize_t got = read(socket_.get(), buffer.data(), buffer.size());
    if (got <= 0) return std::nullopt;
    received.append(buffer.data(), got);
  }
  const std::size_t head_bytes = received.find(kEndOfHead) + kEndOfHead.size();
  Request request = ParseHead(std::string_view(received).substr(0, head_bytes));
  if (!request.Header("expect").empty())
    WriteAll(socket_.get(), "HTTP/1.1 100 Continue\r\n\r\n").IgnoreError();

  const bool keeps = request.body_bytes <= kMaxKeptBytes;
  auto at = static_cast<off_t>(received.size() - head_bytes);
  if (keeps) (request.body = received.substr(head_bytes)).resize(request.body_bytes);
  const bool whole = Pace(request.body_bytes - at, [&](off_t piece) {
    const ssize_t got = keeps ? recv(socket_.get(), &request.body[at], piece, MSG_WAITALL)
                              : recv(socket_.get(), nullptr, piece, MSG_WAITALL | MSG_TRUNC);
    at += got;
    return got;
  });
  return whole ? std::optional(std::move(request)) : std::nullopt;
}

void Connection::Reply(std::string_view status, std::string_view body, std::string_view headers) {
  SendHead(status, headers, static_cast<off_t>(body.size()), !body.empty());
  WriteAll(socket_.get(), body).IgnoreError();
}

void Connection::SendHead(std::string_view status, std::string_view headers, off_t length,
                          bool has_body) {
  const std::string head =
      fmt::format("HTTP/1.1 {}\r\nx-amz-request-id: 1\r\n{}Content-Length: {}\r\n\r\n", status,
                  headers, length);
  send(socket_.get(), head.data(), head.size(), has_body ? MSG_MORE : 0);
}

void Connection::SendBytes(std::string_view bytes) {
  absl::SleepFor(network_.TimeFor(static_cast<off_t>(bytes.size())));
  WriteAll(socket_.get(), bytes).IgnoreError();
}

void Connection::SendFile(const Fd& file, off_t offset, off_t size) {
  Pace(size, [&](off_t piece) { return sendfile(socket_.get(), file.get(), &offset, piece); });
}

}  // namespace warmset::bench
