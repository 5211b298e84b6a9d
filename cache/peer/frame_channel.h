#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "base/net/tls.h"
#include "cache/store/block.h"

namespace warmset::peer {

// A connection between two nodes. It carries frames: a protobuf message, and a body of plain bytes.
// Any thread may post, and one may receive.
//
// Frames that gather while others are being sent go out as one write, which is how small files
// come to travel in batches. An end with nothing to say sends empty frames, so silence means death.
class FrameChannel {
 public:
  // `timeout` is the longest silence, and the longest wait for the other end to read.
  FrameChannel(std::unique_ptr<TlsSocket> socket, absl::Duration timeout);
  ~FrameChannel() { Close(); }

  // Returns at once. Once the wire is closed, the frame is dropped.
  template <typename Message>
  void Post(const Message& message, store::SharedBytes body = {}) {
    PostBytes(message.SerializeAsString(), std::move(body));
  }

  // Returns once few frames are waiting to be sent. Unavailable if the wire is closed.
  absl::Status AwaitRoom();

  // Returns the size of the body, all of which must be read before the next frame.
  //   DeadlineExceeded: the other end is alive, but has had nothing to say for `limit`.
  template <typename Message>
  absl::StatusOr<std::size_t> Receive(Message& message,
                                      absl::Duration limit = absl::InfiniteDuration()) {
    ASSIGN_OR_RETURN(const std::size_t body_bytes, ReceiveBytes(limit));
    if (!message.ParseFromString(received_)) return absl::UnavailableError("a frame is garbled");
    return body_bytes;
  }
  absl::Status ReadBody(std::span<char> out) { return socket_->Read(out, timeout_); }

  void Close() { closed_.request_stop(); }
  std::stop_token closed() const { return closed_.get_token(); }

  const std::string& peer_name() const { return socket_->peer_name(); }

 private:
  struct Frame {
    std::string message;
    store::SharedBytes body;
  };

  void PostBytes(std::string message, store::SharedBytes body);
  absl::StatusOr<std::size_t> ReceiveBytes(absl::Duration limit);
  void KeepSending();
  absl::Status Send(std::vector<Frame> frames);

  const std::unique_ptr<TlsSocket> socket_;
  const absl::Duration timeout_;
  std::string received_;
  std::stop_source closed_;

  Mutex mutex_;
  CondVar changed_;
  std::vector<Frame> outbox_ ABSL_GUARDED_BY(mutex_);

  std::jthread sender_;
};

// What is sent along with a block. It covers the key, so no block can pass for another.
std::uint64_t ChecksumOf(const store::BlockKey& key, std::span<const char> block);
std::uint64_t ChecksumOf(std::span<const char> page);

}  // namespace warmset::peer
